//! The forms that only a webhook's values take.

use super::forms::{Form, text};
use super::syntax::quoted_word;
use crate::topic::Subscription;
use crate::webhook::Webhook;

pub(super) const WEBHOOK_NAME: Form<String> =
    Form::phrase("a name of up to 64 letters, digits, `-`, `_` and `.`", |name| {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
        (is_plain && name.len() <= 64).then(|| name.into())
    })
    .adding_up();

pub(super) const FILTER: Form<String> =
    Form::line("one topic filter, in quotes if it has blanks, and without `$share`", |line| {
        let (filter, rest) = quoted_word(line)?;
        let is_alone = rest.trim_start().chars().next().is_none_or(|next| next == '#');
        let is_valid = Subscription::new(filter.as_bytes()).is_ok_and(|it| it.group.is_none());
        text(filter).filter(|_| is_alone && is_valid)
    })
    .adding_up();

pub(super) const BATCH: Form<usize> = Form::word("a number from 1 to 10000", |word| {
    word.parse().ok().filter(|count| (1..=Webhook::MAX_BATCH).contains(count))
});
