// SPDX-License-Identifier: GPL-2.0

//! What a terminal's log has besides the topology: escape sequences, banners and prompts.

use super::syntax::{self, Line};

/// A line of the file, or one of the pieces into which carriage returns cut it.
struct Piece {
    line: usize,
    text: String,
    /// A later piece of the line has replaced it on the screen, as happens to a pager's prompt.
    overwritten: bool,
}

fn pieces(text: &str) -> Vec<Piece> {
    let ending = if text.trim_end().contains('\n') {
        '\n'
    } else {
        '\r'
    };
    let mut pieces = Vec::new();
    for (line, text) in (1..).zip(text.split(ending)) {
        let text = anstream::adapter::strip_str(text).to_string();
        let mut parts = text.trim_end().split('\r').peekable();
        while let Some(part) = parts.next() {
            if !part.trim().is_empty() {
                pieces.push(Piece {
                    line,
                    text: part.into(),
                    overwritten: parts.peek().is_some(),
                });
            }
        }
    }
    pieces
}

/// Hands each line of the topology to `take`. An error names the line and the cause.
///
/// Other text is skipped before the first such line and after the last, unless it looks like a
/// damaged line of the topology.
pub(super) fn read(
    text: &str,
    mut take: impl FnMut(Line) -> Result<(), String>,
) -> Result<(), String> {
    let pieces = pieces(text);
    let labelled = pieces.iter().any(|piece| syntax::has_label(&piece.text));
    let mut begun = false;
    // What is wrong with skipped text if more of the topology follows it, or none ever comes.
    let mut doubt = None;
    for piece in pieces {
        let located = |cause| format!("line {}: {cause}", piece.line);
        match syntax::parse(&piece.text, piece.line, labelled) {
            Ok(Line::Nothing) => {}
            Ok(line) => {
                if let (Some(error), true) = (doubt.take(), begun) {
                    return Err(error);
                }
                begun = true;
                take(line).map_err(located)?;
            }
            Err(cause) if syntax::resembles_topology(&piece.text) => return Err(located(cause)),
            Err(_) if piece.overwritten => {}
            Err(cause) if begun || syntax::other_report(&piece.text).is_some() => {
                doubt.get_or_insert_with(|| located(cause));
            }
            Err(_) => {}
        }
    }
    doubt.filter(|_| !begun).map_or(Ok(()), Err)
}
