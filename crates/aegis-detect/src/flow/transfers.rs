//! Models programs that transfer data over the network or between files.

use super::Analyzer;
use super::programs::Invocation;
use super::value::{Shape, Taint, Value};
use crate::context::MatchKind;
use crate::hosts::parse_host;
use crate::rules::ProgramRole;
use crate::source::get_file_name;
use crate::syntax::PLACEHOLDER;

impl Analyzer<'_, '_> {
    pub fn fetch_url(&mut self, invocation: &Invocation) -> Value {
        let output_file = find_output_path(invocation);
        let is_address =
            |word: &&Value| output_file.as_ref().is_none_or(|path| path.text != word.text) && !word.text.contains(' ');
        let iter_candidates = || invocation.iter_operands().filter(is_address);
        let url = iter_candidates()
            .find(|word| word.text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['=', '"'])));
        let url = url.or_else(|| {
            iter_candidates().find(|word| !word.text.contains(['@', '=']) && parse_host(&word.text).is_some())
        });
        // Without an address, as in `curl … | sh`, the text only describes a command.
        let Some(url) = url
            .or_else(|| iter_candidates().rfind(|word| word.text.starts_with(PLACEHOLDER)))
            .filter(|url| !url.text.ends_with("..."))
        else {
            return Value::unknown();
        };
        let mut data = Value::derive_from(self.iter_data_args(invocation).chain([invocation.input]));
        let attachment_paths =
            self.iter_data_args(invocation).filter_map(|word| Some(word.with_text(word.text.split_once('@')?.1)));
        let uploaded_path = invocation.get_option(&["-T", "--upload-file", "--post-file", "--body-file", "-InFile"]);
        for path in attachment_paths.chain(uploaded_path).collect::<Vec<_>>() {
            data = data.add_taints(&self.read_file(&path));
        }
        self.send_data(&data, &url.text);
        let content = Value::unknown().with_taint(Taint::Remote(url.text.clone()));
        let name = get_file_name(url.text.split('?').next().unwrap_or_default());
        let uses_remote_name =
            invocation.name == "wget" || invocation.arguments.iter().any(|word| has_short_flag(word, 'O'));
        if let Some(path) = output_file.or_else(|| uses_remote_name.then(|| Value::from_text(name))) {
            self.write_file(&path, &content);
        }
        content
    }

    pub fn open_socket(&mut self, invocation: &Invocation) -> Value {
        let address =
            invocation.iter_operands().find_map(|word| word.text.split(':').find_map(parse_host)).unwrap_or_default();
        self.write_socket(&invocation.derive_value(), &address);
        Value::unknown().with_taint(Taint::Socket(address.into()))
    }

    pub fn upload_files(&mut self, invocation: &Invocation) -> Value {
        let arguments: Vec<_> = self.iter_data_args(invocation).filter(|word| !word.text.starts_with('-')).collect();
        let is_copy_program = matches!(invocation.name, "scp" | "rsync" | "rclone" | "aws" | "gsutil");
        let is_remote =
            |word: &&&Value| word.text.contains([':', '@']) || !is_copy_program && parse_host(&word.text).is_some();
        let destination =
            if is_copy_program { arguments.last().filter(is_remote) } else { arguments.iter().rfind(is_remote) };
        let Some(destination) = destination else {
            return if invocation.name == "rsync" {
                self.run_file_program(ProgramRole::Copy, invocation)
            } else {
                Value::unknown()
            };
        };
        let mut data = invocation.derive_value();
        for path in arguments.iter().filter(|word| is_copy_program && word.text != destination.text) {
            data = data.add_taints(&self.read_file(path));
        }
        self.send_data(&data, &destination.text);
        // A response from a DNS server or a remote host can be executed like any download.
        Value::unknown().with_taint(Taint::Remote(destination.text.clone()))
    }

    pub fn run_file_program(&mut self, role: ProgramRole, invocation: &Invocation) -> Value {
        let operands: Vec<_> = invocation.iter_operands().collect();
        match role {
            ProgramRole::Read
                if !operands.first().is_some_and(|operand| self.rules.data.cues.one_setting.matches(&operand.text)) =>
            {
                return self.read_inputs(invocation);
            }
            ProgramRole::Read | ProgramRole::Select => {
                let content = self.read_inputs(invocation);
                return self.select_setting(&content);
            }
            ProgramRole::Write => {
                let path = invocation
                    .get_option(&["-Path", "-FilePath", "-LiteralPath"])
                    .or(operands.first().map(|&path| path.clone()));
                let value_argument = invocation.get_option(&["-Value"]).or(operands.get(1).map(|&value| value.clone()));
                let content = value_argument
                    .filter(|_| invocation.input.text.is_empty())
                    .unwrap_or_else(|| invocation.input.clone());
                path.into_iter().for_each(|path| self.write_file(&path, &content));
                return content;
            }
            ProgramRole::Edit
                if invocation.name != "sed" || invocation.arguments.iter().any(|word| word.text.starts_with("-i")) =>
            {
                operands.last().into_iter().for_each(|path| self.write_file(path, &Value::unknown()));
            }
            ProgramRole::Edit => return Value::derive_from([&self.read_inputs(invocation)]),
            ProgramRole::Copy => {
                if let Some((destination, sources)) = operands.split_last() {
                    sources.iter().for_each(|source| self.copy_file(source, destination));
                }
            }
            ProgramRole::Archive => return self.run_archiver(invocation),
            ProgramRole::Delete => {
                let piped_paths = Some(invocation.input).filter(|input| matches!(input.shape, Shape::Choice));
                operands.into_iter().chain(piped_paths).for_each(|path| self.delete_tree(path));
            }
            ProgramRole::List => return self.list_files(invocation),
            _ => {}
        }
        Value::unknown()
    }

    /// Models a program without a role: its output derives from all its arguments and the files that they name.
    pub fn run_unknown_program(&mut self, invocation: &Invocation) -> Value {
        self.iter_data_args(invocation)
            .fold(invocation.derive_value(), |output, path| output.add_taints(&self.resolve_content(path)))
    }

    /// Treats a clone from a host outside `hosts.forges` as an extracted download.
    pub fn run_git(&mut self, invocation: &Invocation) -> Value {
        let url = invocation.iter_operands().find(|word| word.text.contains("://"));
        let is_unknown_host = |url: &&Value| {
            parse_host(&url.text).is_some_and(|host| !self.rules.data.hosts.forges.contains_domain_of(&host))
        };
        if let Some(url) =
            url.filter(is_unknown_host).filter(|_| invocation.iter_operands().any(|word| &*word.text == "clone"))
        {
            self.extracted_archive = Some(Value::unknown().with_taint(Taint::Remote(url.text.clone())));
        }
        Value::unknown()
    }

    /// Returns the standard input of `invocation` together with the content of its file arguments.
    fn read_inputs(&mut self, invocation: &Invocation) -> Value {
        let paths: Vec<_> = self
            .iter_data_args(invocation)
            .filter(|word| !word.text.starts_with('-') && !word.text.contains("\n\n"))
            .collect();
        let mut parts: Vec<_> = paths.into_iter().map(|path| self.read_file(path)).collect();
        parts.extend((!invocation.input.text.is_empty()).then(|| invocation.input.clone()));
        // The files that `find` or `Get-ChildItem` listed.
        if matches!(invocation.input.shape, Shape::Choice) && invocation.name == "get-content" {
            parts.push(self.read_file(invocation.input));
        }
        if parts.iter().all(Value::is_unknown) { Value::derive_from(&parts) } else { Value::from_parts(&parts, "\n") }
    }

    fn run_archiver(&mut self, invocation: &Invocation) -> Value {
        let content = Value::derive_from([&self.read_inputs(invocation)]);
        let is_script = self.site.match_kind == MatchKind::Executed;
        let mode = invocation.arguments.first().map_or("", |word| &word.text);
        if matches!(invocation.name, "unzip" | "expand-archive") || mode.contains('x') && !mode.contains('.') {
            // Decompressing a download is not obfuscation.
            let is_obfuscated = is_script && content.get_peer().is_none();
            let archive = if is_obfuscated { content.clone() } else { content.clone().without_taint(&Taint::Decoded) };
            self.extracted_archive = Some(archive).filter(Value::is_untrusted).or(self.extracted_archive.take());
        } else {
            let is_archive = |word: &&Value| {
                [".t", ".zip", ".7z"].iter().any(|extension| get_file_name(&word.text).contains(extension))
            };
            let archive_operand = invocation
                .iter_operands()
                .find(is_archive)
                .or(invocation.iter_operands().find(|word| word.is_unknown()));
            let archive = invocation.get_option(&["-DestinationPath"]).or(archive_operand.cloned());
            archive.into_iter().for_each(|path| self.write_file(&path, &content));
        }
        content
    }

    fn list_files(&mut self, invocation: &Invocation) -> Value {
        let Some(directory) = invocation.iter_operands().next() else { return Value::unknown() };
        if directory.text.to_lowercase().starts_with("env:") {
            return Value::unknown().with_taint(Taint::Environment);
        }
        let is_name_option =
            |pair: &&[Value]| ["-name", "-iname", "-filter", "-include"].contains(&&*pair[0].text.to_lowercase());
        let mut names: Vec<_> =
            invocation.arguments.windows(2).filter(is_name_option).map(|pair| &*pair[1].text).collect();
        if names.is_empty() {
            let is_filtered = invocation.get_option(&["-mtime", "-size", "-newer", "-atime"]).is_some()
                || invocation.arguments.iter().any(|word| &*word.text == "-empty");
            names.push(if is_filtered { "some" } else { "*" });
        }
        let names = Value::from_text(names.join("\n")).with_shape(Shape::Choice);
        let matched_paths = Value::from_parts(&[directory.with_text(directory.text.trim_end_matches('/')), names], "/");
        if invocation.arguments.iter().any(|word| &*word.text == "-delete") {
            self.delete_tree(&matched_paths);
        }
        let Some(start) = invocation.arguments.iter().position(|word| word.text.starts_with("-exec")) else {
            return matched_paths;
        };
        let substitute_paths = |word: &Value| word.with_text(word.text.replacen("{}", &matched_paths.text, 1));
        let words: Vec<_> = invocation.arguments[start + 1..]
            .iter()
            .take_while(|word| !word.text.starts_with("-exec"))
            .map(substitute_paths)
            .collect();
        self.run_command(&words, &Value::from_text(""))
    }

    /// Yields the arguments, except the values of authentication and exclusion options.
    fn iter_data_args<'w>(&self, invocation: &Invocation<'w>) -> impl Iterator<Item = &'w Value> + use<'w> {
        let is_credential_option =
            |word: &Value| word.text.starts_with('-') && self.rules.data.cues.credential_option.matches(&word.text);
        let is_ssh = matches!(invocation.name, "ssh" | "scp" | "sftp");
        let words = invocation.arguments;
        let is_excluded_arg = |index: usize| {
            index > 0 && (is_credential_option(&words[index - 1]) || is_ssh && &*words[index - 1].text == "-i")
        };
        (0..words.len())
            .filter(|&index| !is_excluded_arg(index))
            .map(|index| &words[index])
            .collect::<Vec<_>>()
            .into_iter()
    }
}

/// Returns the output path of a download, if `invocation` specifies one.
fn find_output_path(invocation: &Invocation) -> Option<Value> {
    if matches!(invocation.name, "certutil" | "bitsadmin") {
        return invocation.iter_operands().next_back().filter(|word| !word.text.contains("://")).cloned();
    }
    let letter = if invocation.name == "wget" { 'O' } else { 'o' };
    let short_option =
        invocation.arguments.windows(2).find(|pair| has_short_flag(&pair[0], letter) && pair[0].text.ends_with(letter));
    let stdout_path = invocation
        .arguments
        .iter()
        .any(|word| has_short_flag(word, letter) && word.text.ends_with('-'))
        .then(|| Value::from_text("-"));
    let find_long_option = || invocation.get_option(&["--output", "--output-document", "-OutFile", "-Destination"]);
    find_long_option().or(short_option.map(|pair| pair[1].clone())).or(stdout_path)
}

/// Whether `word` is a group of short options that includes `letter`.
fn has_short_flag(word: &Value, letter: char) -> bool {
    word.text
        .strip_prefix('-')
        .is_some_and(|letters| letters.len() < 8 && !letters.starts_with('-') && letters.contains(letter))
}
