//! Terminal colours and byte sizes.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

pub fn format_bytes(byte_count: u64) -> String {
    indicatif::DecimalBytes(byte_count).to_string()
}

#[derive(Clone, Copy)]
pub struct Palette {
    is_color_enabled: bool,
}

impl Palette {
    pub const PLAIN: Self = Self { is_color_enabled: false };

    pub fn new(is_color_enabled: bool) -> Self {
        Self { is_color_enabled }
    }

    pub fn is_color_enabled(self) -> bool {
        self.is_color_enabled
    }

    pub fn style_success(self, text: impl Display) -> String {
        self.apply_style(AnsiColor::Green.on_default(), text)
    }

    pub fn style_warning(self, text: impl Display) -> String {
        self.apply_style(AnsiColor::Yellow.on_default(), text)
    }

    pub fn style_error(self, text: impl Display) -> String {
        self.apply_style(AnsiColor::Red.on_default().bold(), text)
    }

    pub fn style_dimmed(self, text: impl Display) -> String {
        self.apply_style(Style::new().dimmed(), text)
    }

    fn apply_style(self, style: Style, text: impl Display) -> String {
        if self.is_color_enabled { format!("{style}{text}{style:#}") } else { text.to_string() }
    }
}
