//! Decides which requests get one of the agent's few threads now, and which wait for one.

use std::collections::{HashSet, VecDeque};

use stoker_protocol::tuning::{WORKERS_BY_HOP, WORKERS_FOR_CALLS};

/// What a request may wait for.
#[derive(Clone, PartialEq)]
pub enum Lane {
    /// Bytes, for which it asks only agents that will count one hop more.
    Hop(usize),
    /// A reader's call, by its text. Equal calls take turns, since the first does the work of all.
    Call(Vec<u8>),
}

pub struct Admission<T> {
    /// How many requests have a thread.
    pub busy: usize,
    calls: HashSet<Vec<u8>>,
    waiting_calls: VecDeque<(Lane, T)>,
    waiting_by_hop: [VecDeque<(Lane, T)>; WORKERS_BY_HOP.len()],
}

impl<T> Admission<T> {
    pub fn new() -> Self {
        let (calls, waiting_calls, waiting_by_hop) = Default::default();
        Self { busy: 0, calls, waiting_calls, waiting_by_hop }
    }

    pub fn waiting(&self) -> usize {
        self.waiting_calls.len() + self.waiting_by_hop.iter().map(VecDeque::len).sum::<usize>()
    }

    pub fn has_room(&self, lane: &Lane) -> bool {
        match lane {
            Lane::Hop(hop) => self.busy < WORKERS_BY_HOP[*hop],
            Lane::Call(text) => {
                self.has_room(&Lane::Hop(0))
                    && self.calls.len() < WORKERS_FOR_CALLS
                    && !self.calls.contains(text)
            }
        }
    }

    /// Returns the request if it may begin, and keeps it otherwise.
    pub fn offer(&mut self, lane: Lane, request: T) -> Option<(Lane, T)> {
        match lane {
            _ if self.has_room(&lane) => return Some(self.begin((lane, request))),
            Lane::Hop(hop) => self.waiting_by_hop[hop].push_back((lane, request)),
            Lane::Call(_) => self.waiting_calls.push_back((lane, request)),
        }
        None
    }

    /// Returns the request that takes its place. Later hops come first, since they hold more threads.
    pub fn finish(&mut self, lane: &Lane) -> Option<(Lane, T)> {
        self.busy -= 1;
        if let Lane::Call(text) = lane {
            self.calls.remove(text);
        }
        let is_due =
            |&hop: &usize| !self.waiting_by_hop[hop].is_empty() && self.has_room(&Lane::Hop(hop));
        let hop = (0..WORKERS_BY_HOP.len()).rfind(is_due);
        let call = || self.waiting_calls.iter().position(|(lane, _)| self.has_room(lane));
        let next = match hop.is_none_or(|hop| hop == 0).then(call).flatten() {
            Some(at) => self.waiting_calls.remove(at),
            None => self.waiting_by_hop[hop?].pop_front(),
        };
        next.map(|next| self.begin(next))
    }

    fn begin(&mut self, admitted: (Lane, T)) -> (Lane, T) {
        self.busy += 1;
        if let Lane::Call(text) = &admitted.0 {
            self.calls.insert(text.clone());
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A request, and the requests on other agents that wait for it: each with its agent and lane.
    type Chain = Vec<(usize, Lane)>;

    #[test]
    fn agents_that_pass_requests_to_each_other_finish_them_all_with_few_threads() {
        const LAST: usize = WORKERS_BY_HOP.len() - 1;
        for mut rng in (0..20).map(fastrand::Rng::with_seed) {
            let mut agents = Vec::from_iter((0..3).map(|_| Admission::<Chain>::new()));
            let (mut running, mut finished) = (Vec::<Chain>::new(), 0);
            let offer =
                |agents: &mut [Admission<Chain>], mut chain: Chain, agent: usize, lane: Lane| {
                    chain.push((agent, lane.clone()));
                    agents[agent].offer(lane, chain).map(|(_, chain)| chain)
                };
            for _ in 0..1000 {
                let lane =
                    if rng.u8(..5) == 0 { Lane::Call(vec![rng.u8(..12)]) } else { Lane::Hop(0) };
                running.extend(offer(&mut agents, Vec::new(), rng.usize(..3), lane));
            }
            while !running.is_empty() {
                let chain = running.swap_remove(rng.usize(..running.len()));
                if chain.len() <= LAST && rng.u8(..8) > 0 {
                    let lane = Lane::Hop(chain.len());
                    running.extend(offer(&mut agents, chain, rng.usize(..3), lane));
                } else {
                    finished += 1;
                    let next = chain.iter().rev().flat_map(|(at, lane)| agents[*at].finish(lane));
                    running.extend(next.map(|(_, chain)| chain));
                }
                assert!(agents.iter().all(|agent| agent.busy <= WORKERS_BY_HOP[LAST]));
            }
            assert_eq!(finished, 1000);
        }
    }
}
