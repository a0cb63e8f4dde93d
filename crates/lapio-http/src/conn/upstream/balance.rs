//! Chooses a backend for a request.

use std::cell::Cell;
use std::net::IpAddr;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::pool::Pool;
use super::settings::Balance;
use crate::clients;

pub struct Balancer {
    balance: Balance,
    members: Vec<Member>,
}

struct Member {
    weight: u32,
    /// How many turns it is owed, in shares of the total weight.
    credit: Cell<i64>,
    /// Of its address, so that every loop and every process agrees on a client's backend.
    seed: u64,
}

impl Balancer {
    pub fn new(balance: Balance, pools: &[Rc<Pool>]) -> Self {
        let members = pools.iter().map(|pool| pool.address()).map(|address| Member {
            weight: address.weight(),
            credit: Cell::new(0),
            seed: xxh3_64_with_seed(address.to_string().as_bytes(), 0),
        });
        Balancer { balance, members: members.collect() }
    }

    /// One that has not failed this request. One that is down is the last resort.
    #[inline]
    pub fn choose(&self, pools: &[Rc<Pool>], client: IpAddr, failed: &[usize]) -> Option<usize> {
        if let [_] = pools {
            return failed.is_empty().then_some(0);
        }
        let untried = (0..pools.len()).filter(|index| !failed.contains(index));
        let available = untried.clone().filter(|&index| pools[index].is_available());
        let chosen =
            self.among(available, pools, client).or_else(|| self.among(untried, pools, client));
        chosen.inspect(|&index| pools[index].health.note_chosen())
    }

    fn among(
        &self,
        candidates: impl Iterator<Item = usize> + Clone,
        pools: &[Rc<Pool>],
        client: IpAddr,
    ) -> Option<usize> {
        match self.balance {
            Balance::RoundRobin => self.next_turn(candidates),
            Balance::LeastRequests => {
                // Other loops change the counts, so each is read once.
                let load = |index: usize| {
                    (pools[index].active() << 16) / u64::from(self.members[index].weight)
                };
                let loads: smallvec::SmallVec<[_; 16]> =
                    candidates.map(|it| (load(it), it)).collect();
                let least = loads.iter().min()?.0;
                self.next_turn(loads.iter().filter(|it| it.0 == least).map(|it| it.1))
            }
            // Rendezvous hashing: when a backend comes or goes, only its own clients move.
            Balance::Client => {
                let key = match clients::subscriber(client) {
                    IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                    IpAddr::V6(address) => address.octets(),
                };
                let score = |&index: &usize| {
                    let Member { weight, seed, .. } = self.members[index];
                    let draw =
                        ((xxh3_64_with_seed(&key, seed) >> 12) as f64 + 0.5) / 2_f64.powi(52);
                    f64::from(weight) / -draw.ln()
                };
                candidates
                    .map(|it| (score(&it), it))
                    .max_by(|a, b| a.0.total_cmp(&b.0))
                    .map(|it| it.1)
            }
        }
    }

    /// Smooth weighted round robin, which spreads a heavy backend's turns among the others'.
    fn next_turn(&self, candidates: impl Iterator<Item = usize>) -> Option<usize> {
        let (mut total, mut best) = (0, None::<usize>);
        for index in candidates {
            let Member { weight, credit, .. } = &self.members[index];
            credit.update(|credit| credit + i64::from(*weight));
            total += i64::from(*weight);
            best = best.filter(|&best| self.members[best].credit >= *credit).or(Some(index));
        }
        best.inspect(|&best| self.members[best].credit.update(|credit| credit - total))
    }
}
