use std::borrow::Cow;
use std::ops::RangeInclusive;

use percent_encoding::percent_decode_str;

use crate::error::ApiError;

/// Decoded parameters in their signing form: names in lower case and in order, and the values of a
/// repeated name sorted and joined with commas.
pub struct Query<'a>(pub Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Query<'a> {
    pub fn parse(raw: &'a str) -> Self {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let parameter = |pair: &'a str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let mut name = decode(name);
            if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
                name.to_mut().make_ascii_lowercase();
            }
            (name, decode(value))
        };
        let mut parameters: Vec<_> =
            raw.split('&').filter(|pair| !pair.is_empty()).map(parameter).collect();
        parameters.sort_unstable();
        parameters.dedup_by(|(name, value), (first_name, joined)| {
            let is_repeat = name == first_name;
            if is_repeat {
                joined.to_mut().extend([",", value]);
            }
            is_repeat
        });
        Self(parameters)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub fn integer(&self, name: &str) -> Result<Option<i64>, ApiError> {
        let parse = |value: &str| {
            value.parse().map_err(|_| self.invalid(name, "The value must be a whole number"))
        };
        self.get(name).map(parse).transpose()
    }

    pub fn bounded(
        &self,
        name: &str,
        allowed: RangeInclusive<u32>,
    ) -> Result<Option<u32>, ApiError> {
        let check = |number: i64| {
            let within = u32::try_from(number).ok().filter(|number| allowed.contains(number));
            within.ok_or_else(|| ApiError::out_of_range(name, number, &allowed))
        };
        self.integer(name)?.map(check).transpose()
    }

    pub fn invalid(&self, name: &str, reason: &str) -> ApiError {
        ApiError::invalid_parameter(name, self.get(name).unwrap_or_default(), reason)
    }
}
