//! Steps that aim a write at one entry's load, and then read that entry. By chance alone, few writes
//! would meet a load at its narrow points, and the next write would hide the harm before anyone read it.

use super::Run;
use super::history::Fault;
use super::names::Name;
use super::scopes::Scope;
use crate::support::ms;

/// Long enough for a whole load to overtake an invalidation.
const SLOW_LATENCY: u64 = 40;

impl Run {
    /// The write comes just before the load, or at any point of it.
    pub fn race(&mut self, loader: usize, name: Name, key: u8) {
        // This leaves the inner entries, so that the load's calls can hit.
        if self.random.u8(..4) > 0 {
            self.pods[loader].write(key, Scope::Key(name, key));
            self.pause(20);
        }
        let load_is_first = self.random.u8(..3) > 0;
        if load_is_first {
            self.call(loader, name, key);
            self.pause(60);
        }
        self.write_in_race(loader, name, key);
        self.call(loader, name, key);
        self.pause(300);
        let reader = self.random_place();
        self.call(reader, name, key);
    }

    /// The read comes after the first mark's window, and often within the second's.
    pub fn mark_twice(&mut self, place: usize, name: Name, key: u8) {
        self.call(place, name, key);
        self.pause(200);
        let mark = self.target(name, key).mark(&mut self.random);
        for _ in 0..2 {
            let writer = self.random_place();
            self.pods[writer].write(key, mark);
            let pause = self.random.u64(200..600);
            self.runtimes.pass(ms(pause));
        }
        let reader = self.random_place();
        self.call(reader, name, key);
    }

    fn write_in_race(&mut self, loader: usize, name: Name, key: u8) {
        let target = self.target(name, key);
        let is_mark = self.random.u8(..5) == 0;
        let scope = if is_mark { target.mark(&mut self.random) } else { target.invalidation(&mut self.random) };
        let writer = if self.random.bool() { loader } else { self.random_place() };
        match self.random.u8(..4) {
            // The loading pod misses the notice, or owes the invalidation if it is its own.
            0 | 1 if self.troubles.faults => {
                let fault = self.random.choice(Fault::ALL);
                self.pods[loader].suffer(fault);
                self.pods[writer].write(key, scope);
                let longest = [10, 100][self.random.usize(..2)];
                self.pause(longest);
                self.pods[loader].suffer(None);
            }
            // The pod's later commands overtake its invalidation, as those for another shard can.
            2 if self.troubles.faults => {
                self.pods[loader].set_latency(ms(SLOW_LATENCY));
                self.pods[loader].write(key, scope);
                self.runtimes.pass(ms(1));
                self.pods[loader].set_latency(ms(0));
                self.pause(30);
            }
            _ => {
                self.pods[writer].write(key, scope);
                self.pause(30);
            }
        }
    }
}
