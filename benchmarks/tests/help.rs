//! A snapshot of the commands and their flags. `UPDATE_EXPECT=1` rewrites it.

use std::process::Command;

fn help_of(command: Option<&str>) -> String {
    let mut bench = Command::new(env!("CARGO_BIN_EXE_cliffless-bench"));
    let printed = bench.env_clear().args(command).arg("--help").output().unwrap().stdout;
    let printed = String::from_utf8(printed).unwrap();
    printed.lines().map(|line| line.trim_end().to_owned() + "\n").collect()
}

#[test]
fn the_commands_and_their_flags() {
    let overall = help_of(None);
    let listed = overall.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help");
    let each = names.map(|name| format!("\n==== {name}\n\n{}", help_of(Some(name))));
    let all = overall.clone() + &String::from_iter(each);
    expect_test::expect_file!["../../tests/surface/bench-help.txt"].assert_eq(&all);
}
