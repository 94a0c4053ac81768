"""Takes the README's picture of a report on ResNet-18. Usage: picture.py REPORT PICTURE"""

import sys
from pathlib import Path

from browser import Browser

with Browser(1300, 1130) as browser:
    browser.open(Path(sys.argv[1]))
    browser.click("#zoom-fit")
    browser.click(".box.forward", "layer1")
    browser.screenshot(Path(sys.argv[2]))
