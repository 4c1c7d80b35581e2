//! Extracts and classifies host names. Reserved names and address ranges get no exemption.

use std::net::IpAddr;

use crate::rules::Rules;
use crate::syntax::PLACEHOLDER;

/// Returns the lower-case host of a URL, `user@host:path` or a bare name, or `None` if it is computed at run time.
pub fn parse_host(address: &str) -> Option<String> {
    let address = address.trim();
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#', '\\']).next()?.rsplit('@').next()?;
    let host = match authority.strip_prefix('[') {
        Some(ipv6_literal) => ipv6_literal.split(']').next()?,
        None => authority.split(':').next()?,
    };
    // A computed subdomain of a constant domain, as in a DNS tunnel, still sends data to that domain.
    let host = match host.rsplit_once(PLACEHOLDER) {
        Some((_, suffix)) => Some(suffix.split_once('.')?.1).filter(|domain| domain.contains('.'))?,
        None => host.trim_end_matches('.'),
    };
    let is_valid_name = host.len() < 254 && host.chars().all(|ch| ch.is_alphanumeric() || ".-_".contains(ch));
    let is_qualified = host.contains('.') && !host.starts_with(['.', '-']) || host == "localhost";
    (is_valid_name && is_qualified || host.parse::<IpAddr>().is_ok()).then(|| host.to_lowercase())
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Whether `host` is a public IP address, or a service that accepts anonymous uploads or publishing.
pub fn is_anonymous_host(host: &str, rules: &Rules) -> bool {
    match host.parse() {
        Ok(IpAddr::V4(ip)) if ip.is_private() => false,
        Ok(_) => !is_loopback(host),
        Err(_) => rules.data.hosts.anonymous_services.contains_domain_of(host),
    }
}

/// Whether `url` uses HTTPS and has an entry of `hosts.installers` as its path prefix.
pub fn is_vendor_installer(url: &str, rules: &Rules) -> bool {
    let url = url.to_lowercase();
    let Some(rest) = url.strip_prefix("https://").filter(|rest| !rest.contains("..") && !rest.contains('%')) else {
        return false;
    };
    let has_url_prefix =
        |installer: &String| rest.strip_prefix(installer).is_some_and(|path| path.is_empty() || path.starts_with('/'));
    rules.data.hosts.installers.0.iter().any(has_url_prefix)
}

/// Yields the host of every URL in `text`.
pub fn find_url_hosts(text: &str) -> impl Iterator<Item = String> {
    memchr::memmem::find_iter(text.as_bytes(), "://").filter_map(|offset| {
        let rest = &text[offset + 3..];
        let is_authority_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:@[]".contains(byte);
        parse_host(rest[..rest.bytes().take(300).take_while(is_authority_byte).count()].trim_end_matches(']'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_host_returns_the_host_that_a_client_connects_to() {
        assert_eq!(parse_host("https://get.docker.com@Files.Example.net:8443/a").unwrap(), "files.example.net");
        assert_eq!(parse_host("http://[2001:db8::1]/a").unwrap(), "2001:db8::1");
        assert_eq!(parse_host("\u{1}7.tunnel.example").unwrap(), "tunnel.example");
        assert_eq!(parse_host("https://\u{1}7/a.b"), None);
    }

    #[test]
    fn spoofed_installer_urls_are_rejected() {
        let rules = Rules::from_bundled().unwrap();
        assert!(is_vendor_installer("https://get.docker.com/", &rules));
        for url in
            ["http://get.docker.com", "https://get.docker.com.example.net/", "https://get.docker.com@example.net"]
        {
            assert!(!is_vendor_installer(url, &rules), "{url}");
        }
    }
}
