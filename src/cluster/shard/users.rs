//! A node's copy of the users, whose changes are folded before they outgrow the database.

use crate::users::{Document, Documents};

/// Changes that take less than this are left as they are.
const FEW: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct UserCopy {
    documents: Documents,
    /// The size of the last whole document, and of the changes since it or since the last fold.
    whole: usize,
    changes: usize,
    /// The documents that have come while a fold is under way.
    since_fold: Option<Vec<Document>>,
}

impl UserCopy {
    pub(super) fn documents(&self) -> &Documents {
        &self.documents
    }

    pub(super) fn push(&mut self, document: Document) {
        match &document {
            Document::Whole(text) => (self.whole, self.changes) = (text.len(), 0),
            Document::Changes(text) => self.changes += text.len(),
        }
        self.since_fold.iter_mut().for_each(|since| since.push(document.clone()));
        self.documents.push(document);
    }

    /// The documents to fold, if that is due. It takes too long for the thread that appends.
    pub(super) fn begin_fold(&mut self) -> Option<Documents> {
        (self.changes > self.whole.max(FEW)).then(|| {
            (self.changes, self.since_fold) = (0, Some(Vec::new()));
            self.documents.clone()
        })
    }

    /// Ends any fold that is under way. Without its outcome, the documents stay as they are.
    pub(super) fn end_fold(&mut self, folded: Option<Document>) {
        if let Some((whole, since)) = folded.zip(self.since_fold.take()) {
            [whole].into_iter().chain(since).for_each(|document| self.push(document));
        }
    }
}
