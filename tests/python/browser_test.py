"""report.html in a real browser, at a phone's width and a desktop's.

With LOCKSTEP_TEST_SCREENSHOTS, it leaves pictures of the pages in that folder.
"""

import html
import json
import os
import re
import subprocess

from common import PLANTS, WithFolder, main, need_program, train

CHROMIUM = need_program("chromium")

# The report runs no script, so a page around it measures it, in a frame of the width to try.
FRAME = """<!doctype html><body style="margin:0">
<iframe style="border:0; width:{width}px; height:3200px" srcdoc="{report}"></iframe><pre></pre>
<script>onload = () => {{
  const page = document.querySelector("iframe").contentDocument;
  const all = (selector, within = page) => [...within.querySelectorAll(selector)];
  const box = (element) => element.getBoundingClientRect();
  const style = (element) => page.defaultView.getComputedStyle(element);
  document.querySelector("pre").textContent = JSON.stringify({{
    width: page.documentElement.scrollWidth,
    settings: all(".words td").map((cell) => [cell.textContent, box(cell).right]),
    figures: all("dl div").map((figure) => box(figure).toJSON()),
    pictures: all("svg.wide").map((svg) => ({{
      bars: all("rect:has(title)", svg).map((bar) => style(bar).fill),
      legend: all("i", svg.previousElementSibling).map((key) => style(key).backgroundColor),
    }})),
  }});
}}</script>"""


class Report(WithFolder):
    def browse(self, page, *flags):
        command = [CHROMIUM, "--headless", "--no-sandbox", "--disable-background-networking"]
        command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={self.folder}/user"]
        return subprocess.run(
            [*command, *flags, page.as_uri()],
            check=True,
            capture_output=True,
            text=True,
            timeout=120,
        ).stdout

    def measure(self, report, width):
        page = self.folder / f"{width}.html"
        page.write_text(FRAME.format(width=width, report=html.escape(report.read_text())))
        if pictures := os.environ.get("LOCKSTEP_TEST_SCREENSHOTS"):
            self.browse(page, f"--screenshot={pictures}/{width}.png", f"--window-size={width},3200")
        found = re.search("<pre>(.+?)</pre>", self.browse(page, "--dump-dom"))
        return json.loads(html.unescape(found[1]))

    def test_everything_can_be_seen_and_told_apart(self):
        run = self.folder / ("a-long-name-" * 12)
        train(f"--data {PLANTS} --world-size 2 --verify --out {run}")
        for width in [375, 1280]:
            with self.subTest(width=width):
                page = self.measure(run / "report.html", width)
                self.assertLessEqual(page["width"], width)

                self.assertIn("256,128", [text for text, _ in page["settings"]])
                self.assertIn(run.name, page["settings"][-1][0])
                self.assertLessEqual(max(right for _, right in page["settings"]), width)

                self.assertGreaterEqual(len(page["figures"]), 5)
                for a, b in zip(page["figures"], page["figures"][1:], strict=False):
                    self.assertGreaterEqual(max(b["left"] - a["right"], b["top"] - a["bottom"]), 8)

                self.assertEqual(len(page["pictures"]), 2)
                for picture in page["pictures"]:
                    self.assertGreater(len(set(picture["bars"])), 5)
                    self.assertEqual(set(picture["bars"]), set(picture["legend"]))


main()
