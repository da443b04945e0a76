//! Shell completion: a script for shells, and kubectl's completion protocol for plugins.

use clap::Command;

use crate::{Outcome, output};

/// kubectl runs the program of this name, which is a symlink to this binary.
const COMPLETION_HELPER: &str = "kubectl_complete-fissile";
/// Tells the shell to offer no file names.
const NO_FILES: &str = ":4";

pub fn print_script(shell: clap_complete::Shell, mut command: Command) -> anyhow::Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "kubectl-fissile", &mut script);
    output::print(&String::from_utf8_lossy(&script))?;
    Ok(Outcome::Success)
}

/// The words typed so far, if this process runs as kubectl's completion helper.
pub fn kubectl_request() -> Option<Vec<String>> {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    words.next()?.ends_with(COMPLETION_HELPER).then(|| words.collect())
}

pub fn print_candidates(words: &[String], command: Command) -> anyhow::Result<Outcome> {
    let mut lines = candidates(words, command);
    lines.push(NO_FILES.to_owned());
    output::print(&lines.join("\n"))?;
    Ok(Outcome::Success)
}

fn candidates(words: &[String], mut root: Command) -> Vec<String> {
    root.build();
    let (begun, before) = words.split_last().map_or(("", words), |(last, rest)| (last, rest));
    let command = before.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    let spellings = |arg: &clap::Arg| {
        [arg.get_long().map(|long| format!("--{long}")), arg.get_short().map(|c| format!("-{c}"))]
    };
    let awaiting = command.get_arguments().find(|arg| {
        arg.get_action().takes_values()
            && before.last().is_some_and(|last| spellings(arg).contains(&Some(last.clone())))
    });
    let values = |arg: &clap::Arg| -> Vec<_> {
        arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect()
    };
    let mut all: Vec<_> = match awaiting {
        Some(arg) => values(arg),
        None if begun.starts_with('-') => {
            command.get_arguments().filter_map(|arg| spellings(arg)[0].clone()).collect()
        }
        None => (command.get_subcommands().map(|one| one.get_name().to_owned()))
            .chain(command.get_positionals().flat_map(values))
            .collect(),
    };
    all.retain(|candidate| candidate.starts_with(begun));
    all
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn commands_flags_and_values_are_offered() {
        let after = |line: &str| {
            let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
            super::candidates(&words, crate::Arguments::command())
        };
        assert_eq!(after("te"), ["tenants"]);
        assert_eq!(after("tenants --w"), ["--watch"]);
        assert_eq!(after("why -o "), ["table", "json", "csv", "yaml"]);
        assert_eq!(after("completion z"), ["zsh"]);
        assert!(after("why -n ").is_empty());
    }
}
