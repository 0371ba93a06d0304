//! Decides which node holds which segment. Every agent computes the same answer from the same
//! packs and the same list of nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use stoker_format::Partition;
use stoker_protocol::routes::{NOBODY, Route};
use stoker_protocol::tuning::{FAN_OUT, MOST_NODES_ASKED_DIRECTLY};

/// A segment, as far as placement cares.
#[derive(Clone, Copy)]
pub struct Unit {
    pub length: u64,
    pub class: u32,
    pub item: usize,
}

/// Why a node holds a segment, in the order in which the fill takes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It reads the segment from the shared pack, for the whole job.
    Owner,
    /// It holds its group's copy.
    Member,
    /// It had room to spare.
    Replica,
}

pub struct Placement {
    /// For each node, a bit for each unit.
    held: Vec<FixedBitSet>,
    /// The same without replicas.
    held_for_group: Vec<FixedBitSet>,
    /// Adjacent nodes that hold one copy between them.
    groups: Vec<Range<usize>>,
}

/// `units` are sorted by class, which is the order in which they get room.
pub fn place(units: &[Unit], rooms: &[u64]) -> Placement {
    let everywhere = broadcast_count(units, rooms.iter().copied().min().unwrap_or(0));
    let mut free: Vec<_> = rooms.iter().map(|room| room - total(&units[..everywhere])).collect();
    let mut first = FixedBitSet::with_capacity(units.len());
    first.insert_range(..everywhere);
    let (mut held, mut groups) = (vec![first; rooms.len()], Vec::<Range<usize>>::new());

    let (others, mut start) = (&units[everywhere..], 0);
    while start < rooms.len() {
        let size = match (smallest_group(others, &free[start..]), groups.last_mut()) {
            (Some(size), _) => size,
            (None, None) => rooms.len(),
            // Too few for a copy of their own, these join the last group and hold only replicas.
            (None, Some(last)) => {
                last.end = rooms.len();
                break;
            }
        };
        for (number, member) in (everywhere..).zip(spread(others, &free[start..start + size])) {
            if let Some(node) = member.map(|member| start + member) {
                held[node].insert(number);
                free[node] -= units[number].length;
            }
        }
        groups.push(start..start + size);
        start += size;
    }
    let mut placement = Placement { held_for_group: held.clone(), held, groups };
    placement.add_replicas(units, &free);
    placement
}

/// How many nodes with `room` each would hold everything, if any number would.
pub fn nodes_needed(units: &[Unit], room: u64) -> Option<usize> {
    let (everywhere, others) = units.split_at(broadcast_count(units, room));
    smallest_group(others, &vec![room - total(everywhere); others.len().max(1)])
}

impl Placement {
    /// What `unit` is to `node`: its role, its agent's suppliers and its readers' route.
    pub fn view(
        &self,
        node: usize,
        unit: usize,
        turn: usize,
        holds_samples: bool,
    ) -> (Option<Role>, Route, Route) {
        if !self.holds(node, unit) {
            let route = self.nearest_holders(node, unit);
            return (None, route, route);
        }
        // Samples have many owners, and are read once. A supplier on the way would only add a hop.
        let fan_out = if holds_samples { usize::MAX } else { FAN_OUT };
        let suppliers = suppliers(&self.holders(unit), node, turn, fan_out);
        let role = match suppliers {
            [NOBODY, _] => Role::Owner,
            _ if self.held_for_group[node].contains(unit) => Role::Member,
            _ => Role::Replica,
        };
        // A shuffled epoch brings a sample to a node once, so its reader makes no second copy,
        // unless its agent has to relay the bytes anyway.
        let asks_directly = self.held.len() <= MOST_NODES_ASKED_DIRECTLY;
        let route = match role != Role::Owner && holds_samples && asks_directly {
            true => [suppliers[0], node as u32],
            false => self.nearest_holders(node, unit),
        };
        (Some(role), suppliers, route)
    }

    fn holds(&self, node: usize, unit: usize) -> bool {
        self.held[node].contains(unit)
    }

    fn holders(&self, unit: usize) -> Vec<usize> {
        (0..self.held.len()).filter(|&node| self.holds(node, unit)).collect()
    }

    /// The node itself if it can, then its group, and other groups only as a replica. Where there
    /// is no replica, the holder's neighbour stands in for it, so that its loss does not send
    /// every node to the shared file system.
    fn nearest_holders(&self, node: usize, unit: usize) -> Route {
        let count = self.held.len();
        let group = &self.groups[self.groups.partition_point(|group| group.end <= node)];
        let nearest = [node..group.end, group.start..node, group.end..count, 0..group.start];
        let mut holders = nearest.into_iter().flatten().filter(|&other| self.holds(other, unit));
        let Some(first) = holders.next() else { return [NOBODY; 2] };
        let stand_in = Some((first + 1) % count).filter(|&other| ![first, node].contains(&other));
        [Some(first), holders.next().or(stand_in)].map(|n| n.map_or(NOBODY, |n| n as u32))
    }

    /// Each node starts at another place in each class, so that replicas cover the most.
    fn add_replicas(&mut self, units: &[Unit], free: &[u64]) {
        for group in &self.groups {
            for node in group.clone() {
                let (mut room, mut first) = (free[node], 0);
                for class in units.chunk_by(|a, b| a.class == b.class) {
                    let start = (node - group.start) * class.len() / group.len();
                    for at in (start..class.len()).chain(0..start) {
                        if class[at].length <= room && !self.held[node].put(first + at) {
                            room -= class[at].length;
                        }
                    }
                    first += class.len();
                }
            }
        }
    }
}

/// The holders from which the holder `node` gets a segment. They are ranked from the owner, which
/// changes with `turn`, and each asks only lower ranks, so that no two wait for each other.
pub fn suppliers(holders: &[usize], node: usize, turn: usize, fan_out: usize) -> Route {
    let (count, owner) = (holders.len(), turn % holders.len());
    let rank = (holders.partition_point(|&holder| holder < node) + count - owner) % count;
    let relay = rank / fan_out * fan_out;
    let ranks = if relay == 0 || relay == rank { [0, 1] } else { [relay, 0] };
    ranks.map(|lower| if lower < rank { holders[(owner + lower) % count] as u32 } else { NOBODY })
}

/// Broadcast units that do not fit on every node are spread like the others.
fn broadcast_count(units: &[Unit], mut room: u64) -> usize {
    let fits = |unit: &&Unit| {
        let left = room.checked_sub(unit.length);
        room = left.unwrap_or(0);
        unit.class == Partition::BROADCAST && left.is_some()
    };
    units.iter().take_while(fits).count()
}

/// The fewest nodes, from the start of `rooms`, that hold all of `units`.
fn smallest_group(units: &[Unit], rooms: &[u64]) -> Option<usize> {
    let fits = |size| spread(units, &rooms[..size]).iter().all(Option::is_some);
    let (mut too_few, mut enough) = (0, 1);
    while !fits(enough) {
        (too_few, enough) = (enough, (2 * enough).min(rooms.len()));
        if too_few == enough {
            return None;
        }
    }
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        if fits(middle) { enough = middle } else { too_few = middle }
    }
    Some(enough)
}

/// Gives each item to the node with the most room left, and what does not fit there to the next.
/// A partition that a node holds whole is verified once, and is then read fastest.
fn spread(units: &[Unit], rooms: &[u64]) -> Vec<Option<usize>> {
    let mut by_room: BinaryHeap<_> = rooms.iter().copied().zip((0..).map(Reverse)).collect();
    let mut nodes = Vec::with_capacity(units.len());
    for mut rest in units.chunk_by(|a, b| a.item == b.item) {
        while let (Some(next), Some(mut emptiest)) = (rest.first(), by_room.peek_mut()) {
            let (room, Reverse(node)) = &mut *emptiest;
            let before = nodes.len();
            if next.length > *room {
                nodes.push(None);
            } else {
                let fits =
                    |unit: &&Unit| room.checked_sub(unit.length).map(|left| *room = left).is_some();
                nodes.extend(rest.iter().take_while(fits).map(|_| Some(*node)));
            }
            rest = &rest[nodes.len() - before..];
        }
    }
    nodes
}

fn total(units: &[Unit]) -> u64 {
    units.iter().map(|unit| unit.length).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn units(classes_and_lengths: &[(u32, u64)]) -> Vec<Unit> {
        let make = |(&(class, length), item)| Unit { length, class, item };
        classes_and_lengths.iter().zip(0..).map(make).collect()
    }

    #[test]
    fn groups_are_just_large_enough_and_reads_stay_in_them() {
        let placement = place(&units(&[(1, 10); 6]), &[20; 7]);
        let route = |node, unit| placement.nearest_holders(node, unit);
        assert_eq!(placement.groups, [0..3, 3..7]);
        assert!((0..6).all(|unit| route(1, unit)[0] < 3 && route(6, unit)[0] >= 3));
        assert!((0..6).all(|unit| placement.holds(route(1, unit)[1] as usize, unit)));
    }

    #[test]
    fn broadcast_goes_everywhere_and_smaller_files_go_first() {
        let pack = units(&[(0, 10), (1, 10), (1, 10), (3, 10)]);
        let placement = place(&pack, &[20, 20]);
        let holders: Vec<_> = (0..4).map(|unit| placement.holders(unit)).collect();
        assert_eq!(holders, [vec![0, 1], vec![0], vec![1], vec![]]);
        assert_eq!((nodes_needed(&pack, 20), nodes_needed(&pack, 9)), (Some(3), None));
    }

    #[test]
    fn a_partition_is_split_only_where_it_does_not_fit() {
        let pack = [0, 0, 0, 1, 1, 2, 2, 2].map(|item| Unit { length: 1, class: 1, item });
        assert_eq!(spread(&pack, &[4, 4]), [0, 0, 0, 1, 1, 1, 1, 0].map(Some));
    }

    #[test]
    fn one_node_stands_in_for_a_holder_without_a_replica() {
        let placement = place(&units(&[(1, 10); 4]), &[10; 4]);
        let routes = [1, 2, 3].map(|node| placement.nearest_holders(node, 0));
        assert_eq!(routes, [[0, NOBODY], [0, 1], [0, 1]]);
    }

    #[test]
    fn only_samples_are_read_past_a_second_copy() {
        let placement = place(&units(&[(1, 10), (9, 10)]), &[20; 2]);
        let routes = |node| [0, 1].map(|unit| placement.view(node, unit, 0, unit == 0).2);
        assert_eq!([routes(0), routes(1)], [[[0, 1], [0, 1]], [[0, 1], [1, 0]]]);
    }

    #[test]
    fn every_holder_is_at_most_two_hops_from_the_owner() {
        let holders = Vec::from_iter((0..500).map(|n| 2 * n));
        for &node in &holders {
            let first_supplier =
                |&node: &u32| Some(suppliers(&holders, node as usize, 7, FAN_OUT)[0]);
            let chain = std::iter::successors(Some(node as u32), first_supplier);
            let chain = Vec::from_iter(chain.take_while(|&node| node != NOBODY).take(9));
            assert!(chain.len() <= 3 && chain.last() == Some(&14));
        }
    }

    #[test]
    fn any_placement_keeps_to_the_room_and_has_one_owner_for_each_unit() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..3000 {
            let mut shapes: Vec<_> =
                (0..rng.usize(..25)).map(|_| (rng.u32(..4), rng.u64(1..20))).collect();
            shapes.sort_by_key(|shape| shape.0);
            let (mut pack, most) = (units(&shapes), rng.u64(1..200));
            pack.iter_mut().for_each(|unit| unit.item /= 3);
            let rooms: Vec<_> = (0..rng.usize(1..12)).map(|_| rng.u64(..most)).collect();
            let placement = place(&pack, &rooms);
            for (node, &room) in rooms.iter().enumerate() {
                let (held, lacked): (Vec<_>, Vec<_>) =
                    (0..pack.len()).partition(|&unit| placement.holds(node, unit));
                let used: u64 = held.iter().map(|&unit| pack[unit].length).sum();
                assert!(used <= room && lacked.iter().all(|&unit| used + pack[unit].length > room));
            }
            for (unit, shape) in pack.iter().enumerate() {
                let view = |node| placement.view(node, unit, unit, shape.class == 1);
                let views = Vec::from_iter((0..rooms.len()).map(view));
                let owners = views.iter().filter(|view| view.0 == Some(Role::Owner)).count();
                assert_eq!(owners, placement.holders(unit).len().min(1));
                assert!(views.iter().all(|view| (view.2[0] == NOBODY) == (owners == 0)));
            }
            if let Some(count) = nodes_needed(&pack, most) {
                let enough = place(&pack, &vec![most; count]);
                assert!((0..pack.len()).all(|unit| !enough.holders(unit).is_empty()));
            }
        }
    }
}
