//! Lets srun start a packed program.
//!
//! Slurm's daemon starts each task, and does not have this library. So the task becomes Stoker's
//! launcher, which does, and which then becomes the program.

use super::launch::Launch;
use super::search::{
    find, {self},
};
use super::variables::{value, word};
use crate::store::environment;
use crate::sys::text::parent_of;

const LAUNCHER: &[u8] = b"/stoker-native";
/// Between the parts of a heterogeneous step.
const SEPARATOR: &[u8] = b":";

/// Options whose value may be the next word.
const SHORT_WITH_VALUE: &[u8] = b"ABCDGJLMNSTWbcdeimnopqrtwx";
/// These take a value only in the same word.
const SHORT_WITH_OPTIONAL_VALUE: &[u8] = b"IKk";
/// Long options whose value could be taken for a program. Any other value is told by not being one.
const LONG_WITH_NAME: &str = "account chdir cluster-constraint clusters comment constraint \
    container container-id container-image container-name container-workdir cpu-bind distribution \
    epilog error exclude export extra gres input job-name licenses mail-type mail-user mcs-label \
    mem-bind mpi network nodefile nodelist open-mode output partition prefer profile prolog qos \
    reservation task-epilog task-prolog wckey";

pub fn is_srun(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/').next() == Some(b"srun")
}

/// Puts the launcher before each program that needs it, and returns whether any does.
pub fn add_launcher(srun: &mut Launch) -> bool {
    let Some(library) = environment::library() else { return false };
    let launcher = [parent_of(library), LAUNCHER].concat();
    let words = Vec::from_iter(srun.argv.iter().map(|word| word.to_bytes()));
    let path_of = |name: &[u8]| search::command(name, value(&srun.variables, b"PATH=")).path;
    let is_program = |name: &[u8]| find(&path_of(name)).is_ok_and(|it| it.check_runnable().is_ok());
    let mut places = programs(&words, is_program);
    places.retain(|&at| words[at] != launcher && srun.needs_store(&path_of(words[at])));
    for &at in places.iter().rev() {
        srun.argv.splice(at..at, [&launcher[..], b"exec", b"--"].map(word));
    }
    !places.is_empty()
}

/// Where the program of each part of the command line is. Plugins add options of their own, so not
/// all can be known.
fn programs(words: &[&[u8]], is_program: impl Fn(&[u8]) -> bool) -> Vec<usize> {
    let (mut places, mut at) = (Vec::new(), 1);
    while let Some(&word) = words.get(at) {
        let is_value_next =
            || words.get(at + 1).is_some_and(|it| !it.starts_with(b"-") && !is_program(it));
        let has_value = match word {
            b"--multi-prog" => return Vec::new(),
            b"--" | SEPARATOR => false,
            [b'-', b'-', name @ ..] => {
                let is_known = LONG_WITH_NAME.split(' ').any(|known| known.as_bytes() == name);
                is_known || (!name.contains(&b'=') && is_value_next())
            }
            [b'-', letters @ ..] => {
                let takes_rest =
                    |it| [SHORT_WITH_VALUE, SHORT_WITH_OPTIONAL_VALUE].concat().contains(it);
                let first = letters.iter().position(takes_rest);
                first.is_some_and(|n| {
                    n + 1 == letters.len() && SHORT_WITH_VALUE.contains(&letters[n])
                })
            }
            _ => {
                places.push(at);
                at += words[at..].iter().take_while(|&&word| word != SEPARATOR).count();
                false
            }
        };
        at += 1 + usize::from(has_value);
    }
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_is_told_from_options_and_their_values() {
        for line in [
            "*python python -n 2",
            "-n 2 -N2 -lu -J python -ln 4 -K *python a",
            "--job-name python --ntasks 2 --label --time=5 *python",
            "--plugin-flag --plugin-option value --other-flag *python train.py",
            "-Jpython -- *python",
            "-n1 *python a : -n 2 *python b",
            "-n1 : -n 2 *python",
            "--multi-prog python",
        ] {
            let marked = Vec::from_iter(["srun"].into_iter().chain(line.split(' ')));
            let words = Vec::from_iter(marked.iter().map(|it| it.trim_matches('*').as_bytes()));
            let expected =
                Vec::from_iter((0..marked.len()).filter(|&n| marked[n].starts_with('*')));
            assert_eq!(programs(&words, |word| word == b"python"), expected, "{line}");
        }
    }
}
