"""A batch as one HTML page, which loads nothing and runs nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from string import Template

from napari_fovea.batch.state import Picture, Record

# The worst first.
STATUSES = "failed", "unreliable", "flagged", "done"

PAGE = Template("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Fovea report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif; }
body { margin: 1.5rem; }
main { display: grid; gap: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 34rem), 1fr)); }
article { border: 1px solid #8885; border-left: 6px solid var(--tone); border-radius: 4px;
  padding: .7rem 1rem; overflow-wrap: anywhere; }
.failed, .unreliable { --tone: #d1372b; }
.flagged { --tone: #b86e00; }
.done { --tone: #2c8540; }
h2 { font-size: 1.05rem; margin: 0; }
h2 span { background: var(--tone); border-radius: 3px; color: white; font-size: .8rem;
  margin-right: .5rem; padding: .1rem .4rem; }
p { margin: .3rem 0; }
.pictures { display: grid; gap: .5rem; grid-template-columns: 1fr 1fr; }
figure { margin: .3rem 0 0; }
img { display: block; max-width: 100%; }
figcaption, .small { font-size: .8rem; opacity: .8; }
details { margin-bottom: 1rem; }
</style>
<h1>Fovea report</h1>
<p>$tally</p>
<p class="small">Each picture is the middle frame and slice, with a contrast of its own.</p>
<details><summary>The recipe</summary><pre>$recipe</pre></details>
$left_out<main>
$cases
</main>
</html>
""")


def tally(records: Sequence[Record]) -> str:
    """As in "12 cases: 1 failed, 11 done."."""
    counts = Counter[str](record.status for record in records)
    kinds = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES if counts[status])
    return f"{len(records):,} case{'s' * (len(records) != 1)}: {kinds}."


def as_page(
    records: Sequence[Record],
    paths: Sequence[Mapping[str, str]],
    recipe: str,
    left_out: Sequence[str],
) -> str:
    """`paths` has the input files of each of the `records`."""
    cases = sorted(zip(records, paths, strict=True), key=lambda at: STATUSES.index(at[0].status))
    articles = "\n".join(_article(*case) for case in cases)
    others = ""
    if left_out:
        title = f"{len(left_out):,} file{'s' * (len(left_out) > 1)} left out"
        names = "<br>".join(map(escape, left_out))
        others = f'<details><summary>{title}</summary><p class="small">{names}</p></details>\n'
    return PAGE.substitute(
        left_out=others, tally=tally(records), recipe=escape(recipe), cases=articles
    )


def _article(record: Record, paths: Mapping[str, str]) -> str:
    after = "Best try, not saved" if record.status == "unreliable" else "After"
    pictures = [_figure("Before", each) for each in record.before]
    pictures += [_figure(after, each) for each in record.after]
    notes = [
        f"<p>{escape(note)}</p>"
        for note in (record.message, record.summary, *record.guesses)
        if note
    ]
    facts = [f"{name}: {path}" for name, path in paths.items()]
    facts += [f"{record.method}, by Fovea {record.version}"] if record.method else []
    return (
        f'<article class="{escape(record.status)}">'
        f"<h2><span>{escape(record.status)}</span> {escape(record.name)}</h2>{''.join(notes)}"
        f'<div class="pictures">{"".join(pictures)}</div>'
        f'<p class="small">{"<br>".join(map(escape, facts))}</p></article>'
    )


def _figure(side: str, picture: Picture) -> str:
    caption = escape(f"{side}: {picture.caption}")
    source = f"data:image/jpeg;base64,{escape(picture.jpeg)}"
    return (
        f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'
    )
