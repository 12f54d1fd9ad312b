//! What every command does as kubectl does.

use std::{fs, io::Read, net::TcpListener, os::unix::fs::symlink, process::Command};

use testbed::{TestEnv, free_port};

use super::Shell;
use crate::scene::{PRODUCT, assert_says, path};

#[test]
fn each_command_has_an_example_and_a_completion() {
    let shell = Shell::new();
    let help = shell.run("--help").exits(0).out;
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<&str> = lines.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.len() > 10);
    let scripts =
        ["bash", "zsh", "fish"].map(|name| shell.run(&format!("completion {name}")).exits(0).out);
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert_says(
            shell.run(&format!("{command} --help")).out.split_once("Example").unwrap().1,
            &format!("tablekeeper {command}"),
        );
        scripts.iter().for_each(|script| assert_says(script, command));
    }
}

#[test]
fn it_is_a_kubectl_plugin_that_takes_kubectls_flags() {
    let (bed, shell) = (TestEnv::lease(PRODUCT), Shell::new());
    symlink(PRODUCT.binary, shell.folder.join("kubectl-tablekeeper")).unwrap();
    let plugin = |line: &str| {
        let mut kubectl = Command::new(bed.kubernetes().kubectl_path());
        kubectl.env_clear().env("PATH", &shell.folder).arg("tablekeeper").args(line.split(' '));
        let output = kubectl.output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let config = format!("--kubeconfig={}", bed.kubernetes().kubeconfig().display());
    assert_says(plugin("status --help"), "Usage: kubectl tablekeeper status");
    assert_eq!(
        plugin(&format!("-n team-a status {config} --context testbed")),
        "No Tables in namespace team-a.\n"
    );
    assert_says(plugin(&format!("status {config} --context other")), "other");
}

#[test]
fn colour_is_for_terminals_and_a_closed_pipe_is_no_error() {
    let line = format!("validate -f {}", path("manifests/examples"));
    let has_colour = |shell: Shell| shell.run(&line).exits(0).out.contains('\u{1b}');
    let forced = || Shell::new().with("CLICOLOR_FORCE", 1);
    assert_eq!(
        [Shell::new(), forced(), forced().with("NO_COLOR", 1)].map(has_colour),
        [false, true, false]
    );

    let mut child = Shell::new().command("crds").spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 3]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
fn an_engine_or_a_cluster_that_is_closed_or_silent_is_named() {
    let (silent, shell) = (TcpListener::bind("127.0.0.1:0").unwrap(), Shell::new());
    let closed = format!("127.0.0.1:{}", free_port());
    std::thread::scope(|scope| {
        for address in [closed.clone(), silent.local_addr().unwrap().to_string()] {
            for line in ["doctor --fluss", "import --doris"] {
                let (shell, address) = (&shell, address.clone());
                scope.spawn(move || {
                    assert_says(shell.run(&format!("{line} {address}")).exits(2).err, &address)
                });
            }
        }
    });
    assert_says(shell.run("doctor --fluss nowhere").exits(2).err, "must be HOST:PORT");
    assert_says(shell.run("import").exits(2).err, "pass --fluss or --doris");
    let config = format!(
        "{{clusters: [{{name: a, cluster: {{server: 'http://{closed}'}}}}], contexts: [{{name: a, context: {{cluster: a}}}}], current-context: a}}"
    );
    shell.write("config", config);
    assert_says(shell.run("status --kubeconfig config").exits(2).err, &closed);
}

#[test]
fn the_readme_shows_real_output() {
    let read = |file: &str| fs::read_to_string(path(file)).unwrap();
    for snapshot in ["plan.txt", "status-table.txt"] {
        assert_says(read("README.md"), &read(&format!("tests/e2e/cli/snapshots/{snapshot}")));
    }
}
