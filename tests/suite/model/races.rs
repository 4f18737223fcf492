//! Steps that aim a write at one entry, and then read that entry. By chance alone, few writes would meet
//! a load at its narrow points, and the next write would hide the harm before anyone read it.

use super::Run;
use super::history::{Fault, TRUST_WINDOW};
use super::names::Name;
use super::pod::MAX_DISCONNECTED;
use super::scopes::Scope;
use crate::support::ms;

/// Long enough for a whole load to overtake an invalidation.
const SLOW_LATENCY: u64 = 40;

/// Most loads have ended after this long.
const USUAL_LOAD: u64 = 200;

impl Run {
    pub fn race(&mut self, place: usize, name: Name, key: u8) {
        match self.random.u8(..if self.troubles.faults { 44 } else { 16 }) {
            0..2 => self.mark_twice(place, name, key),
            2..16 => self.write_during_load(place, name, key, None),
            16..22 => self.write_during_load(place, name, key, Some(Fault::CutSubscription)),
            22..28 => {
                let fault = self.random.choice(Fault::ALL);
                self.write_during_load(place, name, key, fault);
            }
            28..35 => self.overtake_own_write(place, name, key),
            35..39 => self.owe_write(place, name, key),
            39..43 => self.miss_write(place, name, key),
            _ => self.write_during_outage(place, name, key),
        }
        let reader = self.random_place();
        self.call(reader, name, key);
    }

    /// The second mark comes within the first one's window, and the read often within the second one's.
    fn mark_twice(&mut self, place: usize, name: Name, key: u8) {
        self.call(place, name, key);
        self.pause(USUAL_LOAD);
        let mark = self.target(name, key).mark(&mut self.random);
        for _ in 0..2 {
            let writer = self.random_place();
            self.pods[writer].write(key, mark);
            let pause = self.random.u64(200..600);
            self.runtimes.pass(ms(pause));
        }
    }

    /// With a fault, the loading pod misses the notice or hears it late.
    fn write_during_load(&mut self, loader: usize, name: Name, key: u8, fault: Option<Fault>) {
        // Otherwise the load's own cached call would seldom be a hit.
        if let Some(inner) = name.inner(key, 0).filter(|_| self.random.u8(..3) == 0) {
            self.warm(loader, inner, key);
        }
        self.remove(loader, name, key);
        self.call(loader, name, key);
        self.pause(50);
        if fault.is_some() {
            self.pods[loader].suffer(fault);
        }
        let writer = self.random_place();
        self.write_at(writer, name, key);
        let longest = [10, 10, 100][self.random.usize(..3)];
        self.pause(longest);
        if fault.is_some() {
            self.pods[loader].suffer(None);
        }
        // This call may join the load that the write has overtaken.
        self.call(loader, name, key);
        self.pause(USUAL_LOAD);
    }

    /// The pod's later commands overtake its invalidation, as those for another shard can.
    fn overtake_own_write(&mut self, place: usize, name: Name, key: u8) {
        self.warm(place, name, key);
        self.remove(place, name, key);
        self.pods[place].set_latency(ms(SLOW_LATENCY));
        self.write_at(place, name, key);
        self.runtimes.pass(ms(1));
        self.pods[place].set_latency(ms(0));
        self.runtimes.pass(ms(SLOW_LATENCY / 4));
        self.pause(SLOW_LATENCY / 2);
        self.call(place, name, key);
        self.runtimes.pass(ms(USUAL_LOAD));
    }

    /// The pod reads again before it has retried an invalidation that failed.
    fn owe_write(&mut self, place: usize, name: Name, key: u8) {
        self.warm(place, name, key);
        self.pods[place].suffer(Some(Fault::Down));
        self.write_at(place, name, key);
        self.runtimes.pass(ms(1));
        self.pods[place].suffer(None);
        self.call(place, name, key);
    }

    /// The pod misses a notice, and reads again once it must have found that out.
    fn miss_write(&mut self, place: usize, name: Name, key: u8) {
        self.remove(place, name, key);
        self.warm(place, name, key);
        self.pods[place].suffer(Some(Fault::CutSubscription));
        self.write_at((place + 1) % self.pods.len(), name, key);
        self.runtimes.pass(ms(2 * SLOW_LATENCY));
        self.pods[place].suffer(None);
        self.runtimes.pass(ms(TRUST_WINDOW));
        self.call(place, name, key);
    }

    /// The pod misses a write, and builds the entry anew from its memory shortly before it must stop using that.
    fn write_during_outage(&mut self, place: usize, name: Name, key: u8) {
        self.warm(place, name, key);
        self.pods[place].suffer(Some(Fault::Down));
        self.write_at((place + 1) % self.pods.len(), name, key);
        self.runtimes.pass(ms(MAX_DISCONNECTED * 2 / 3));
        self.remove(place, name, key);
        self.call(place, name, key);
        self.runtimes.pass(ms(MAX_DISCONNECTED * 2 / 3));
        self.call(place, name, key);
        self.pause(USUAL_LOAD);
        self.pods[place].suffer(None);
    }

    fn warm(&mut self, place: usize, name: Name, key: u8) {
        self.call(place, name, key);
        self.runtimes.pass(ms(USUAL_LOAD));
    }

    /// This leaves the inner entries, so that the next load's calls can hit.
    fn remove(&mut self, place: usize, name: Name, key: u8) {
        self.pods[place].write(key, Scope::Key(name, key));
        self.pause(20);
    }

    fn write_at(&mut self, writer: usize, name: Name, key: u8) {
        let target = self.target(name, key);
        let is_mark = self.random.u8(..5) == 0;
        let scope = if is_mark { target.mark(&mut self.random) } else { target.invalidation(&mut self.random) };
        self.pods[writer].write(key, scope);
    }
}
