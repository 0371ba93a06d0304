//! Chooses the address on which a node serves its peers.

use std::net::IpAddr;

use stoker_packer::error::{Error, Result, fail};

/// InfiniBand, Slingshot, Omni-Path and Cray's Aries, which may report no speed.
const FABRICS: [&str; 4] = ["ib", "hsn", "opa", "ipogif"];
/// Bridges and service links, which report a speed but reach no other node.
const HOST_ONLY: [&str; 7] = ["docker", "virbr", "veth", "cni", "br-", "idrac", "usb"];

struct Candidate {
    name: String,
    ip: IpAddr,
    mbit_per_s: u64,
}

pub fn address(named: Option<&str>) -> Result<IpAddr> {
    let all = if_addrs::get_if_addrs().map_err(|error| Error(format!("no network: {error}.")))?;
    let usable = all.into_iter().filter(|it| !it.is_loopback() && !it.is_link_local());
    let describe = |it: if_addrs::Interface| {
        let speed = std::fs::read_to_string(format!("/sys/class/net/{}/speed", it.name));
        let mbit_per_s = speed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
        Candidate { ip: it.ip(), name: it.name, mbit_per_s }
    };
    let candidates: Vec<_> = usable.filter(if_addrs::Interface::is_oper_up).map(describe).collect();
    let Some(chosen) = choose(&candidates, named) else {
        let names: Vec<_> = candidates.iter().map(|candidate| &candidate.name).collect();
        fail!(
            "there is no interface {} with an address. Name one of {names:?}.",
            named.unwrap_or("up")
        );
    };
    Ok(chosen.ip)
}

fn choose<'a>(candidates: &'a [Candidate], named: Option<&str>) -> Option<&'a Candidate> {
    let is_one_of = |prefixes: &[&str], name: &str| prefixes.iter().any(|p| name.starts_with(p));
    let allowed = candidates.iter().rev().filter(|it| named.is_none_or(|name| it.name == name));
    allowed.max_by_key(|Candidate { name, ip, mbit_per_s }| {
        (!is_one_of(&HOST_ONLY, name), is_one_of(&FABRICS, name), *mbit_per_s, ip.is_ipv4())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(interfaces: &[(&str, u64)], named: Option<&str>) -> Option<String> {
        let ip = IpAddr::from([10, 0, 0, 1]);
        let make =
            |&(name, mbit_per_s): &(&str, u64)| Candidate { name: name.into(), ip, mbit_per_s };
        let candidates: Vec<_> = interfaces.iter().map(make).collect();
        choose(&candidates, named).map(|candidate| candidate.name.clone())
    }

    #[test]
    fn the_fast_interface_wins_unless_one_is_named() {
        let ethernet = [("eno1", 1000), ("docker0", 100_000), ("bond0", 25_000)];
        assert_eq!(chosen(&ethernet, None).unwrap(), "bond0");
        assert_eq!(chosen(&[("eno1", 1000), ("ib0", 0), ("ib1", 0)], None).unwrap(), "ib0");
        assert_eq!(chosen(&ethernet, Some("eno1")).unwrap(), "eno1");
        assert_eq!(chosen(&ethernet, Some("ib0")), None);
    }
}
