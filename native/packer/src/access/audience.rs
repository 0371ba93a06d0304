//! A set of users, in the terms of a POSIX ACL.

use std::collections::BTreeMap;

/// Who is admitted, beside the present user and root. The default is nobody.
///
/// As in an ACL, a user's own entry decides. Without one, a user is admitted if any of their groups
/// is, and counts among the others only if none of their groups has an entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Audience {
    pub users: BTreeMap<u32, bool>,
    pub groups: BTreeMap<u32, bool>,
    pub others: bool,
}

impl Audience {
    pub fn anyone() -> Self {
        Self { others: true, ..Self::default() }
    }

    pub fn is_anyone(&self) -> bool {
        self.admits_all_groups() && self.users.values().all(|&is_admitted| is_admitted)
    }

    pub fn admitted_groups(&self) -> impl Iterator<Item = u32> {
        self.groups.iter().filter(|&(_, &is_admitted)| is_admitted).map(|(&group, _)| group)
    }

    pub fn admits_all_groups(&self) -> bool {
        self.others && self.groups.values().all(|&is_admitted| is_admitted)
    }

    /// Those who are surely in both. No ACL can say "in this group and in that one", so users who
    /// are admitted by a different group in each are left out.
    pub fn and(&self, other: &Self) -> Self {
        let common = |entries: fn(&Self) -> &BTreeMap<u32, bool>| {
            let verdict = |of: &Self, id| {
                entries(of).get(id).copied().or(of.admits_all_groups().then_some(true))
            };
            let ids = entries(self).keys().chain(entries(other).keys());
            let verdicts = ids.filter_map(|id| match (verdict(self, id), verdict(other, id)) {
                (Some(false), _) | (_, Some(false)) => Some((*id, false)),
                (Some(true), Some(true)) => Some((*id, true)),
                _ => None,
            });
            verdicts.collect()
        };
        let (users, groups) = (common(|it| &it.users), common(|it| &it.groups));
        Self { users, groups, others: self.others && other.others }.without_idle_entries()
    }

    /// Whether everybody in this audience is surely in `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        self.and(other) == self.clone().without_idle_entries()
    }

    fn without_idle_entries(mut self) -> Self {
        if self.admits_all_groups() {
            self.groups.clear();
            self.users.retain(|_, is_admitted| !*is_admitted);
        } else if !self.others {
            self.groups.retain(|_, is_admitted| *is_admitted);
            self.users.retain(|_, is_admitted| *is_admitted || !self.groups.is_empty());
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: u32 = 3;

    fn random(rng: &mut fastrand::Rng) -> Audience {
        let mut entries = || {
            let draws = (0..IDS).map(|id| (id, rng.u8(..6)));
            draws.filter(|&(_, draw)| draw < 3).map(|(id, draw)| (id, draw > 0)).collect()
        };
        Audience { users: entries(), groups: entries(), others: rng.bool() }
    }

    /// The kernel's check, for each user in each combination of groups.
    fn verdicts(audience: &Audience) -> Vec<bool> {
        let verdict = |user, groups: u32| {
            let own = audience.groups.iter().filter(|&(group, _)| groups >> group & 1 == 1);
            let by_group = own.map(|(_, &is_admitted)| is_admitted).max();
            audience.users.get(&user).copied().or(by_group).unwrap_or(audience.others)
        };
        (0..=IDS).flat_map(|user| (0..1 << IDS).map(move |groups| verdict(user, groups))).collect()
    }

    #[test]
    fn nobody_is_in_an_intersection_whom_either_side_bars() {
        let mut rng = fastrand::Rng::with_seed(0);
        let implies = |a, b| verdicts(a).into_iter().zip(verdicts(b)).all(|(a, b)| !a || b);
        let pairs = Vec::from_iter((0..5000).map(|_| (random(&mut rng), random(&mut rng))));
        let intersections = Vec::from_iter(pairs.iter().map(|(a, b)| a.and(b)));
        for ((a, b), both) in pairs.iter().zip(&intersections) {
            assert!(implies(both, a) && implies(both, b), "{a:?} {b:?}");
            assert!(!a.is_within(b) || implies(a, b), "{a:?} {b:?}");
            assert_eq!(verdicts(&a.and(a)), verdicts(a));
            assert_eq!(verdicts(&a.and(&Audience::anyone())), verdicts(a));
        }
    }
}
