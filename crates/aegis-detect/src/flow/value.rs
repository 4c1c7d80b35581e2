//! Abstract values: the constant parts of a value's text, and the taints that record its origin.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::discriminant;
use std::rc::Rc;

use crate::context::MatchKind;
use crate::source::Location;
use crate::syntax::{Function, Language, PLACEHOLDER, PLACEHOLDER_TEXT};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_LIST_TEXT_BYTES: usize = 2048;
const MAX_TAINTS_PER_KIND: usize = 6;
const MIN_PAYLOAD_BYTES: usize = 12;
const MAX_ITEMS: usize = 256;
const MAX_ITEM_DEPTH: u8 = 3;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Taint {
    /// Fetched from this address.
    Remote(Rc<str>),
    /// A socket connected to this address, or data read from it.
    Socket(Rc<str>),
    /// A shell that reads commands from standard input, or its output.
    Shell,
    Decoded,
    /// Built from character codes that are not literals in the code, as any parser does with its input.
    CharCodes,
    /// Content of the secret with this index in the rules.
    Secret(usize),
    /// The whole environment.
    Environment,
    /// One credential, by the name of its variable.
    Credential(Rc<str>),
}

#[derive(Clone)]
pub struct Value {
    /// Each unknown part is a [`PLACEHOLDER`], followed by digits that identify it.
    pub text: Rc<str>,
    pub taints: Vec<Taint>,
    /// The lower-case dotted path through which the value was accessed, such as `requests.session.post`.
    pub name: Option<Rc<str>>,
    pub shape: Shape,
}

#[derive(Clone, Default)]
pub enum Shape {
    #[default]
    Plain,
    /// Any one line of `text`, as for a loop variable.
    Choice,
    /// An open file, whose path is `text`.
    File,
    /// A list or a map, and its nesting depth. A list element has an empty key.
    Items(Rc<[(String, Value)]>, u8),
    Function(Rc<Closure>),
}

impl Value {
    pub fn from_text(text: impl Into<Rc<str>>) -> Self {
        Self { text: text.into(), taints: Vec::new(), name: None, shape: Shape::Plain }
    }

    pub fn unknown() -> Self {
        // Most values are unknown, so they share one allocation.
        thread_local!(static UNKNOWN_TEXT: Rc<str> = PLACEHOLDER_TEXT.into());
        Self::from_text(UNKNOWN_TEXT.with(Rc::clone))
    }

    /// Returns an unknown value whose text depends only on `identity`, so that a temporary file can be tracked.
    pub fn from_identity(identity: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        identity.hash(&mut hasher);
        Self::from_text([PLACEHOLDER_TEXT, itoa::Buffer::new().format(hasher.finish() as u32)].concat())
    }

    /// Returns an unknown value with the taints of all `inputs`.
    pub fn derive_from<'a>(inputs: impl IntoIterator<Item = &'a Self>) -> Self {
        inputs.into_iter().fold(Self::unknown(), Self::add_taints)
    }

    pub fn from_parts<'a>(parts: impl IntoIterator<Item = &'a Self, IntoIter: Clone>, separator: &str) -> Self {
        let parts = parts.into_iter();
        let mut value = Self::derive_from(parts.clone());
        let mut texts: Vec<&str> = parts.clone().map(|part| &*part.text).collect();
        let length: usize = texts.iter().map(|text| text.len() + separator.len()).sum();
        let choice = parts.enumerate().find(|(_, part)| matches!(part.shape, Shape::Choice));
        if let Some((index, choice)) = choice.filter(|_| length <= MAX_LIST_TEXT_BYTES && separator != "\n") {
            let join_with_line = |line| {
                texts[index] = line;
                texts.join(separator)
            };
            value.text = choice.text.lines().take(32).map(join_with_line).collect::<Vec<_>>().join("\n").into();
            value.shape = Shape::Choice;
        } else if length <= MAX_TEXT_BYTES {
            value.text = texts.join(separator).into();
        }
        value
    }

    pub fn from_items(mut items: Vec<(String, Self)>) -> Self {
        let values = items.iter().map(|(_, item)| item);
        let is_within_text_limit = values.clone().map(|value| value.text.len()).sum::<usize>() <= MAX_LIST_TEXT_BYTES;
        let mut list = if is_within_text_limit { Self::from_parts(values, "\n") } else { Self::derive_from(values) };
        let get_depth = |item: &Self| if let Shape::Items(_, get_depth) = item.shape { get_depth } else { 0 };
        for (_, item) in items.iter_mut().filter(|(_, item)| get_depth(item) == MAX_ITEM_DEPTH) {
            item.shape = Shape::Plain;
        }
        if items.len() <= MAX_ITEMS {
            let max_depth = items.iter().map(|(_, item)| get_depth(item)).max().unwrap_or(0);
            list.shape = Shape::Items(items.into(), max_depth + 1);
        }
        list
    }

    /// Returns the first of `alternatives` that has informative text, with the taints of all of them.
    pub fn merge_values(alternatives: &[Self]) -> Self {
        let lists = alternatives.iter().filter(|alternative| matches!(alternative.shape, Shape::Items(..)));
        if lists.count() > 1 {
            return Self::from_items(alternatives.iter().flat_map(Self::items).cloned().collect());
        }
        let informative_value = alternatives
            .iter()
            .find(|alternative| !alternative.is_unknown() && !matches!(&*alternative.text, "" | "/"));
        let selected_value = informative_value
            .or(alternatives.iter().rfind(|alternative| !alternative.text.is_empty()))
            .or(alternatives.last())
            .cloned()
            .unwrap_or_else(Self::unknown);
        alternatives.iter().fold(selected_value, Self::add_taints)
    }

    pub fn items(&self) -> &[(String, Self)] {
        if let Shape::Items(items, _) = &self.shape { items } else { &[] }
    }

    pub fn get_item(&self, key: &str) -> Option<&Self> {
        self.items().iter().rfind(|(item_key, _)| item_key.eq_ignore_ascii_case(key)).map(|(_, item)| item)
    }

    /// Yields the elements of a list, or else the value itself.
    pub fn iter_elements(&self) -> impl Iterator<Item = &Self> + Clone {
        let scalar = (!matches!(self.shape, Shape::Items(..))).then_some(self);
        self.items().iter().map(|(_, item)| item).chain(scalar)
    }

    pub fn is_unknown(&self) -> bool {
        self.text.strip_prefix(PLACEHOLDER).is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit()))
    }

    pub fn with_text(&self, text: impl Into<Rc<str>>) -> Self {
        Self::from_text(text).add_taints(self)
    }

    pub fn with_shape(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    pub fn with_taint(mut self, taint: Taint) -> Self {
        let same_kind_count =
            self.taints.iter().filter(|existing_taint| discriminant(*existing_taint) == discriminant(&taint)).count();
        if !self.has_taint(&taint) && (same_kind_count < MAX_TAINTS_PER_KIND || matches!(taint, Taint::Secret(_))) {
            self.taints.push(taint);
        }
        self
    }

    #[inline]
    pub fn add_taints(self, other: &Self) -> Self {
        if other.taints.is_empty() { self } else { other.taints.iter().cloned().fold(self, Self::with_taint) }
    }

    pub fn has_taint(&self, taint: &Taint) -> bool {
        self.taints.contains(taint)
    }

    pub fn is_socket(&self) -> bool {
        self.taints.iter().any(|taint| matches!(taint, Taint::Socket(_)))
    }

    /// Returns the address that the value was fetched from or is connected to.
    pub fn get_peer(&self) -> Option<&Rc<str>> {
        self.taints.iter().rev().find_map(|taint| match taint {
            Taint::Remote(address) | Taint::Socket(address) => Some(address),
            _ => None,
        })
    }

    /// Whether the value was downloaded or decoded, so that executing it runs code that is not visible in the skill.
    pub fn is_untrusted(&self) -> bool {
        self.get_peer().is_some() || self.is_decoded()
    }

    pub fn is_decoded(&self) -> bool {
        self.has_taint(&Taint::Decoded) || self.has_taint(&Taint::CharCodes)
    }

    /// Whether the value has enough constant text or items to encode a command.
    pub fn can_encode_code(&self) -> bool {
        self.text.len() >= MIN_PAYLOAD_BYTES && !self.text.contains(PLACEHOLDER)
            || self.items().len() >= MIN_PAYLOAD_BYTES / 2
    }

    pub fn without_taint(mut self, taint: &Taint) -> Self {
        self.taints.retain(|existing_taint| existing_taint != taint);
        self
    }
}

/// The location, language and match kind of the code being analyzed.
#[derive(Clone, Copy)]
pub struct CodeSite {
    pub location: Location,
    /// The source offset of the code's start. `None` for code in a string, which is all reported at `location`.
    pub base_offset: Option<usize>,
    pub language: Language,
    pub match_kind: MatchKind,
}

pub struct Closure {
    pub function: Rc<Function>,
    pub site: CodeSite,
}
