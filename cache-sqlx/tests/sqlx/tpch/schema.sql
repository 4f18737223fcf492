CREATE TABLE zones (id int PRIMARY KEY, name text);
CREATE TABLE lands (id int PRIMARY KEY, zone_id int REFERENCES zones, name text);
CREATE TABLE vendors (id int PRIMARY KEY, land_id int REFERENCES lands, name text, balance numeric, note text);
CREATE TABLE buyers (id int PRIMARY KEY, land_id int REFERENCES lands, name text, balance numeric, segment int, phone text);
CREATE TABLE goods (id int PRIMARY KEY, name text, brand int, kind text, size int);
CREATE TABLE offers (good_id int REFERENCES goods, vendor_id int REFERENCES vendors, stock int, cost numeric, PRIMARY KEY (good_id, vendor_id));
CREATE TABLE sales (id int PRIMARY KEY, buyer_id int REFERENCES buyers, placed date, urgency int, is_done boolean, note text);
CREATE TABLE lines (
    id int PRIMARY KEY, sale_id int REFERENCES sales, good_id int REFERENCES goods, vendor_id int REFERENCES vendors,
    amount int, price numeric, rebate numeric, is_returned boolean, carrier int, sent date, due date, arrived date
);
CREATE VIEW takings AS SELECT vendor_id, sum(price * (1 - rebate)) AS total FROM lines WHERE sent >= DATE '2020-03-01' GROUP BY 1;

SELECT setseed(0);
CREATE FUNCTION below(n int) RETURNS int RETURN floor(random() * n);
INSERT INTO zones SELECT i, 'zone ' || i FROM generate_series(0, 1) AS i;
INSERT INTO lands SELECT i, i % 2, 'land ' || i FROM generate_series(0, 3) AS i;
INSERT INTO vendors SELECT i, i % 4, 'vendor ' || i, below(100), 'fine' FROM generate_series(0, 7) AS i;
INSERT INTO buyers SELECT i, i % 4, 'buyer ' || i, below(100), i % 3, i % 3 || '-555' FROM generate_series(0, 19) AS i;
INSERT INTO goods SELECT i, (ARRAY['red bolt', 'green nut'])[1 + i % 2], i % 3, (ARRAY['tin', 'promo tin', 'promo oak'])[1 + i / 4], i % 4
FROM generate_series(0, 11) AS i;
INSERT INTO offers SELECT goods.id, vendors.id, below(60), below(50) FROM goods, vendors;
INSERT INTO sales SELECT i, below(12), DATE '2020-01-01' + below(500), below(3), i % 4 > 0, 'plain' FROM generate_series(0, 59) AS i;
INSERT INTO lines
SELECT i, i % 60, below(12), below(8), 1 + below(20), below(900), below(9) / 100.0, i % 3 = 0, below(3), day, day + 10, day + below(16)
FROM generate_series(0, 199) AS i, LATERAL (SELECT DATE '2020-01-01' + i * 37 % 500) AS sent (day);
