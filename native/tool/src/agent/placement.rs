//! Decides which node holds which partition. Every agent computes the same answer from the same
//! index and the same list of nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use stoker_format::Partition;
use stoker_format::peers::{NOBODY, Route};

pub struct Placement {
    /// For each node, a bit for each partition.
    held: Vec<FixedBitSet>,
    /// Adjacent nodes that hold one copy between them.
    groups: Vec<Range<usize>>,
}

/// `partitions` are sorted by class, which is the order in which they get room.
pub fn place(partitions: &[Partition], rooms: &[u64]) -> Placement {
    let everywhere = broadcast_count(partitions, rooms.iter().copied().min().unwrap_or(0));
    let mut free: Vec<_> =
        rooms.iter().map(|room| room - total(&partitions[..everywhere])).collect();
    let mut first = FixedBitSet::with_capacity(partitions.len());
    first.insert_range(..everywhere);
    let mut placement = Placement { held: vec![first; rooms.len()], groups: Vec::new() };

    let (others, mut start) = (&partitions[everywhere..], 0);
    while start < rooms.len() {
        let left = rooms.len() - start;
        let size = match (smallest_group(others, &free[start..]), placement.groups.last_mut()) {
            (Some(size), _) => size,
            (None, None) => left,
            // Too few for a copy of their own, these join the last group and hold only extras.
            (None, Some(last)) => {
                last.end = rooms.len();
                break;
            }
        };
        for (number, member) in (everywhere..).zip(spread(others, &free[start..start + size])) {
            if let Some(node) = member.map(|member| start + member) {
                placement.held[node].insert(number);
                free[node] -= u64::from(partitions[number].length);
            }
        }
        placement.groups.push(start..start + size);
        start += size;
    }
    placement.add_extras(partitions, &free);
    placement
}

/// How many nodes with `room` each would hold everything, if any number would.
pub fn nodes_needed(partitions: &[Partition], room: u64) -> Option<usize> {
    let (everywhere, others) = partitions.split_at(broadcast_count(partitions, room));
    smallest_group(others, &vec![room - total(everywhere); others.len().max(1)])
}

impl Placement {
    pub fn holds(&self, node: usize, partition: usize) -> bool {
        self.held[node].contains(partition)
    }

    pub fn holders(&self, partition: usize) -> Vec<usize> {
        (0..self.held.len()).filter(|&node| self.holds(node, partition)).collect()
    }

    /// The node itself if it can, then its group, and other groups only as a replica.
    pub fn route(&self, node: usize, partition: usize) -> Route {
        let group = &self.groups[self.groups.partition_point(|group| group.end <= node)];
        let after = |span: Range<usize>, from| (from..span.end).chain(span.start..from);
        let outside = (group.end..self.held.len()).chain(0..group.start);
        let nearest = after(group.clone(), node).chain(outside);
        let mut holders = nearest.filter(|&other| self.holds(other, partition));
        [(); 2].map(|()| holders.next().map_or(NOBODY, |holder| holder as u32))
    }

    /// Each node starts at another place in each class, so that replicas cover the most.
    fn add_extras(&mut self, partitions: &[Partition], free: &[u64]) {
        for group in &self.groups {
            for node in group.clone() {
                let (mut room, mut first) = (free[node], 0);
                for class in partitions.chunk_by(|a, b| a.class == b.class) {
                    let start = (node - group.start) * class.len() / group.len();
                    for at in (start..class.len()).chain(0..start) {
                        let length = u64::from(class[at].length);
                        if length <= room && !self.held[node].put(first + at) {
                            room -= length;
                        }
                    }
                    first += class.len();
                }
            }
        }
    }
}

/// The node from which `node` copies something, or `None` if it reads the shared pack. The
/// holders form a binary tree, whose root changes with `turn` to share out the shared reads.
pub fn supplier(holders: &[usize], node: usize, turn: usize) -> Option<usize> {
    let (count, root) = (holders.len(), turn % holders.len());
    let rank = (holders.binary_search(&node).ok()? + count - root) % count;
    Some(holders[(rank.checked_sub(1)? / 2 + root) % count])
}

/// Broadcast partitions that do not fit on every node are spread like the others.
fn broadcast_count(partitions: &[Partition], mut room: u64) -> usize {
    let fits = |partition: &&Partition| {
        let left = room.checked_sub(partition.length.into());
        room = left.unwrap_or(0);
        partition.class == Partition::BROADCAST && left.is_some()
    };
    partitions.iter().take_while(fits).count()
}

/// The fewest nodes, from the start of `rooms`, that hold all of `partitions`.
fn smallest_group(partitions: &[Partition], rooms: &[u64]) -> Option<usize> {
    let fits = |size| spread(partitions, &rooms[..size]).iter().all(Option::is_some);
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

/// Gives each partition in turn to the node with the most room left, if it fits there.
fn spread(partitions: &[Partition], rooms: &[u64]) -> Vec<Option<usize>> {
    let mut by_room: BinaryHeap<_> = rooms.iter().copied().zip((0..).map(Reverse)).collect();
    let assign = |partition: &Partition| {
        let mut emptiest = by_room.peek_mut()?;
        emptiest.0 = emptiest.0.checked_sub(partition.length.into())?;
        Some(emptiest.1.0)
    };
    partitions.iter().map(assign).collect()
}

pub fn total(partitions: &[Partition]) -> u64 {
    partitions.iter().map(|partition| u64::from(partition.length)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn partitions(classes_and_lengths: &[(u32, u32)]) -> Vec<Partition> {
        let make = |&(class, length)| Partition { digest: [0; 16], start: 0, length, class };
        classes_and_lengths.iter().map(make).collect()
    }

    #[test]
    fn groups_are_just_large_enough_and_reads_stay_in_them() {
        let placement = place(&partitions(&[(1, 10); 6]), &[20; 7]);
        assert_eq!(placement.groups, [0..3, 3..7]);
        assert!((0..6).all(|p| placement.route(1, p)[0] < 3 && placement.route(6, p)[0] >= 3));
        assert!((0..6).all(|p| placement.route(1, p)[1] != NOBODY));
    }

    #[test]
    fn broadcast_goes_everywhere_and_smaller_files_go_first() {
        let pack = partitions(&[(0, 10), (1, 10), (1, 10), (3, 10)]);
        let placement = place(&pack, &[20, 20]);
        let holders: Vec<_> = (0..4).map(|p| placement.holders(p)).collect();
        assert_eq!(holders, [vec![0, 1], vec![0], vec![1], vec![]]);
        assert_eq!((nodes_needed(&pack, 20), nodes_needed(&pack, 9)), (Some(3), None));
    }

    #[test]
    fn any_placement_keeps_to_the_room_and_reads_each_partition_once() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..3000 {
            let mut shapes: Vec<_> =
                (0..rng.usize(..25)).map(|_| (rng.u32(..4), rng.u32(1..20))).collect();
            shapes.sort_by_key(|shape| shape.0);
            let (pack, most) = (partitions(&shapes), rng.u64(1..200));
            let rooms: Vec<_> = (0..rng.usize(1..12)).map(|_| rng.u64(..most)).collect();
            let placement = place(&pack, &rooms);
            for (node, &room) in rooms.iter().enumerate() {
                let (held, lacked): (Vec<_>, Vec<_>) =
                    (0..pack.len()).partition(|&p| placement.holds(node, p));
                let used: u64 = held.iter().map(|&p| u64::from(pack[p].length)).sum();
                assert!(
                    used <= room && lacked.iter().all(|&p| used + u64::from(pack[p].length) > room)
                );
            }
            for partition in 0..pack.len() {
                let holders = placement.holders(partition);
                let roots = holders.iter().filter(|&&n| supplier(&holders, n, partition).is_none());
                assert_eq!(roots.count(), holders.len().min(1));
                assert_eq!(placement.route(0, partition)[0] == NOBODY, holders.is_empty());
            }
            if let Some(count) = nodes_needed(&pack, most) {
                let enough = place(&pack, &vec![most; count]);
                assert!((0..pack.len()).all(|p| !enough.holders(p).is_empty()));
            }
        }
    }
}
