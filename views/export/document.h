// A page that is written twice at once, as Markdown and as HTML that needs no other file but its figures. All text is
// escaped here.
#pragma once

#include "engine/workloads/formats/pending_file.h"
#include "views/table.h"

typedef struct {
    PendingFile markdown, html;
    bool is_folded; // a section that folds away is open
} Document;

#define SCOPED_DOCUMENT(name) SCOPED(document_abandon) Document name = {0}

// Starts report.md and index.html in the folder.
Status document_open(Document *document, const char *folder, const char *title, Error *error);
Status document_commit(Document *document, Error *error);
void document_abandon(Document *document);

void document_heading(Document *document, const char *text);

// Starts a section, which a browser shows only on a click. It lasts until the next one, or the next heading.
void document_fold(Document *document, const char *text);

// The one sentence that every reader should see.
void document_headline(Document *document, const char *text, bool is_good_news);

void document_paragraph(Document *document, const char *text);

// A paragraph or a list after a label.
void document_finding(Document *document, const char *label, const char *text);
void document_list(Document *document, const char *label, const char *const *items, int count);

// `file` is one of ours, whose name needs no escaping. So is the `stem` of a figure's four files.
void document_link(Document *document, const char *file, const char *after);
void document_figure(Document *document, int number, const char *title, const char *stem);

void document_table(Document *document, const Table *table);
