#include "views/export/document.h"

#include <string.h>

#include "views/text.h"

static const char STYLE[] =
    "body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 52rem;\n"
    "       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }\n"
    "h1 { font-size: 1.6rem; line-height: 1.25; }\n"
    "h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #d8dde4; }\n"
    ".headline { font-size: 1.2rem; font-weight: 600; padding: 0.9rem 1.1rem; border-left: 6px solid #d9822b;\n"
    "            background: #fdf4e7; }\n"
    ".headline.good { border-color: #2e8555; background: #eaf6ef; }\n"
    "dl { display: flex; flex-wrap: wrap; gap: 0 1rem; margin: 0.7rem 0; }\n"
    "dt { flex: 0 0 9rem; font-weight: 600; }\n"
    "dd { flex: 1 1 18rem; margin: 0; }\n"
    "dd ul { margin: 0; padding-left: 1.1rem; }\n"
    "figure { margin: 1.5rem 0; break-inside: avoid; }\n"
    "img { width: 100%; }\n"
    "figcaption { font-size: 0.85rem; color: #5a6573; }\n"
    "summary { cursor: pointer; font-weight: 600; margin: 0.6rem 0; }\n"
    ".scrolls { overflow-x: auto; }\n"
    "table { border-collapse: collapse; font-size: 0.85rem; white-space: nowrap; }\n"
    "th, td { padding: 0.15rem 0.6rem; border-bottom: 1px solid #e4e8ed; text-align: left; }\n"
    ".number { text-align: right; font-variant-numeric: tabular-nums; }\n";

static void html_write(FILE *file, const char *text) {
    for (uint32_t glyph = 0; (glyph = text_next(&text));) {
        if (glyph < 0x80 && strchr("&<>\"'", (int)glyph))
            fprintf(file, "&#%u;", glyph);
        else
            glyph_write(file, glyph);
    }
}

// What stands before and after a text in one of the two forms.
typedef struct {
    const char *before, *after;
} Markup;

static void write_both(Document *document, Markup markdown, Markup html, const char *text) {
    fputs(markdown.before, document->markdown.stream);
    markdown_write(document->markdown.stream, text);
    fputs(markdown.after, document->markdown.stream);
    fputs(html.before, document->html.stream);
    html_write(document->html.stream, text);
    fputs(html.after, document->html.stream);
}

Status document_open(Document *document, const char *folder, const char *title, Error *error) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/report.md", folder);
    TRY(pending_file_open(&document->markdown, path, error));
    snprintf(path, sizeof path, "%s/index.html", folder);
    TRY(pending_file_open(&document->html, path, error));
    FILE *html = document->html.stream;
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>",
          html);
    html_write(html, title);
    fprintf(html, "</title>\n<style>\n%s</style>\n</head>\n<body>\n", STYLE);
    write_both(document, (Markup){"# ", "\n"}, (Markup){"<h1>", "</h1>\n"}, title);
    return STATUS_OK;
}

static void end_fold(Document *document) {
    if (document->is_folded) fputs("</details>\n", document->html.stream);
    document->is_folded = false;
}

Status document_commit(Document *document, Error *error) {
    end_fold(document);
    fputs("</body>\n</html>\n", document->html.stream);
    TRY(pending_file_commit(&document->markdown, error));
    return pending_file_commit(&document->html, error);
}

void document_abandon(Document *document) {
    pending_file_abandon(&document->markdown);
    pending_file_abandon(&document->html);
}

void document_heading(Document *document, const char *text) {
    end_fold(document);
    write_both(document, (Markup){"\n## ", "\n"}, (Markup){"<h2>", "</h2>\n"}, text);
}

void document_fold(Document *document, const char *text) {
    end_fold(document);
    write_both(document, (Markup){"\n### ", "\n"}, (Markup){"<details>\n<summary>", "</summary>\n"}, text);
    document->is_folded = true;
}

void document_headline(Document *document, const char *text, bool is_good_news) {
    const Markup html = {is_good_news ? "<p class=\"headline good\">" : "<p class=\"headline\">", "</p>\n"};
    write_both(document, (Markup){"\n**", "**\n"}, html, text);
}

void document_paragraph(Document *document, const char *text) {
    write_both(document, (Markup){"\n", "\n"}, (Markup){"<p>", "</p>\n"}, text);
}

void document_finding(Document *document, const char *label, const char *text) {
    write_both(document, (Markup){"\n**", ":** "}, (Markup){"<dl><dt>", "</dt>"}, label);
    write_both(document, (Markup){"", "\n"}, (Markup){"<dd>", "</dd></dl>\n"}, text);
}

void document_list(Document *document, const char *label, const char *const *items, int count) {
    if (!count) return;
    write_both(document, (Markup){"\n**", ":**\n\n"}, (Markup){"<dl><dt>", "</dt><dd><ul>\n"}, label);
    for (int i = 0; i < count; i++) write_both(document, (Markup){"- ", "\n"}, (Markup){"<li>", "</li>\n"}, items[i]);
    fputs("</ul></dd></dl>\n", document->html.stream);
}

void document_link(Document *document, const char *file, const char *after) {
    fprintf(document->markdown.stream, "\n[%s](%s)", file, file);
    fprintf(document->html.stream, "<p><a href=\"%s\">%s</a>", file, file);
    write_both(document, (Markup){" ", "\n"}, (Markup){" ", "</p>\n"}, after);
}

void document_figure(Document *document, int number, const char *title, const char *stem) {
    write_both(document, (Markup){"\n![", "]"}, (Markup){"<figure><img alt=\"", "\""}, title);
    fprintf(document->markdown.stream, "(%s.png)\n\nFigure %d: [PDF](%s.pdf), [data](%s.csv), [script](%s.gp).\n", stem,
            number, stem, stem, stem);
    fprintf(document->html.stream,
            " src=\"%s.png\">\n<figcaption>Figure %d: <a href=\"%s.pdf\">PDF</a>, <a href=\"%s.csv\">data</a>, "
            "<a href=\"%s.gp\">script</a>.</figcaption></figure>\n",
            stem, number, stem, stem, stem);
}

void document_table(Document *document, const Table *table) {
    fputc('\n', document->markdown.stream);
    table_write(table, TABLE_MARKDOWN, document->markdown.stream);
    TableLayout layout = {0};
    table_measure(table, &layout);
    FILE *html = document->html.stream;
    fputs("<div class=\"scrolls\"><table>\n", html);
    for (int row = 0; row < table->rows; row++) {
        const char *tag = row ? "td" : "th";
        fputs("<tr>", html);
        for (int column = 0; column < table->columns; column++) {
            const char *text = table_field(table, row, column)->text;
            fprintf(html, "<%s%s>", tag, layout.has_text[column] ? "" : " class=\"number\"");
            html_write(html, text ? text : "");
            fprintf(html, "</%s>", tag);
        }
        fputs("</tr>\n", html);
    }
    fputs("</table></div>\n", html);
}
