import http from "k6/http";
import { sleep } from "k6";

const pods = __ENV.PODS.split(",");

export default function () {
  http.get(`http://${pods[__VU % pods.length]}/products/42`);
  // Ten requests a second on average, and not in step.
  sleep(0.05 + Math.random() * 0.1);
}
