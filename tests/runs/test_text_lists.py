"""A run on texts shows them in its report and its lists, and learns from the answers there."""

import csv
import html.parser

from tests import support, tiny_texts

MARKUP = "=1+1 😀𝒳 <script>alert(1)</script> refund money"


class Quotes(html.parser.HTMLParser):
    """Collects a page's quoted texts, each with its marked words."""

    def __init__(self, page):
        super().__init__()
        self.found, self.inside = [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        if tag == "blockquote":
            self.found.append(["", ""])
        if tag == "blockquote" or self.inside:
            self.inside.append(tag)

    def handle_endtag(self, tag):
        self.inside = self.inside[:-1]

    def handle_data(self, data):
        if self.inside:
            self.found[-1][0] += data
            self.found[-1][1] += data if self.inside[-1] == "mark" else ""


def load(path):
    with path.open(newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def save(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_the_report_and_the_lists_show_texts_and_answers_outlast_sorting(tmp_path, capsys):
    texts, tags = tiny_texts.examples(500)
    omitted = [text for text, each in zip(texts, tags, strict=True) if "login" in each][::3]
    rows = [
        {
            "text": text,
            "tags": ";".join(tag for tag in each or ["other"] if tag != "login" or text not in omitted) or "other",
        }
        for text, each in zip(texts, tags, strict=True)
    ]
    rows += [{"text": " ", "tags": "?"}, {"text": MARKUP, "tags": "?"}]
    table, run = tmp_path / "tickets.csv", tmp_path / "run"
    keys = {"data.path": table, "data.tag_lists": "incomplete", "backbone.name": tiny_texts.backbone(tmp_path / "m")}
    command = ["--config=text", f"--workdir={run}", *support.flags(keys)]
    save(table, rows)
    support.pclp(capsys, *command)

    page = (run / "report.html").read_text(encoding="utf-8")
    quoted = Quotes(page).found
    assert "<script" not in page and "picture" not in page
    assert {text for text, _ in quoted} <= {*texts, MARKUP}
    assert {marked for text, marked in quoted if text == MARKUP} & {"refund", "money", "refund money"}
    assert [row["text"] for row in load(run / "label_next.csv")] == [f"'{MARKUP}"]
    for name in ("all_labels.csv", "pseudo_labels.csv", "completed_labels.csv", "missing_tags.csv"):
        listed = load(run / name)
        assert listed and all(row["text"].lstrip("'") == rows[int(row["row"])]["text"].strip() for row in listed)

    missing = load(run / "missing_tags.csv")
    answered = [row for row in missing if row["text"] in omitted and row["class"] == "login"][:3]
    for row in answered:
        row["answer"] = "yes"
    save(run / "missing_tags.csv", missing)
    save(table, rows[::-1])
    support.pclp(capsys, *command)
    given = {row["text"] for row in load(run / "all_labels.csv") if row["login"] == "1"}
    assert len(answered) == 3 and given - {row["text"] for row in rows if "login" in row["tags"]} == {
        row["text"] for row in answered
    }
