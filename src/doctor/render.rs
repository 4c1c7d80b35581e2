//! `aegis doctor`, and the end of `aegis init`.

use aegis_common::problem::Problem;
use aegis_common::text::escape_unprintable_chars;

use super::diagnosis::Diagnosis;
use crate::terminal::palette::Palette;

pub fn format_diagnosis(diagnosis: &Diagnosis, palette: Palette) -> String {
    let mut text = String::new();
    for check in &diagnosis.checks {
        if check.problems.is_empty() {
            text += &format!("{}  {}\n", palette.style_success("ok  "), check.guarantee);
        }
        text.extend(check.problems.iter().map(|problem| format_problem(&palette.style_warning("weak"), problem)));
        if check.id == "plugin" && !check.problems.is_empty() {
            text += "      Until then nothing is signed or held. The other checks say what will hold once it runs.\n";
        }
    }
    text
}

/// The passing checks, and the fix for each problem. No guarantee holds until a gateway runs the plugin.
pub fn format_next_steps(diagnosis: &Diagnosis, palette: Palette) -> String {
    let is_running = diagnosis.checks.iter().any(|check| check.id == "plugin" && check.problems.is_empty());
    let mut text = format!(
        "{}\n",
        palette.style_success(if is_running { "Protected:" } else { "Protected once a gateway runs the plugin:" })
    );
    let passing_checks = diagnosis.checks.iter().filter(|check| check.problems.is_empty() || check.id == "plugin");
    text.extend(passing_checks.map(|check| format!("  {}\n", check.guarantee)));
    text += &format!("\n{}\n", palette.style_warning("Next:"));
    let problems = diagnosis.checks.iter().flat_map(|check| &check.problems);
    text.extend((1..).zip(problems).map(|(number, problem)| format_problem(&format!("{number:>3}."), problem)));
    text + "  To see what your agents did: aegis report --out report.html\n"
}

fn format_problem(label: &str, problem: &Problem) -> String {
    format!(
        "{label}  {}\n      fix: {}\n",
        escape_unprintable_chars(&problem.message),
        escape_unprintable_chars(&problem.fix)
    )
}
