"""The report of a run of any size: it keeps, and shows, only what is most worth a look."""

import heapq
import os
from collections import Counter
from collections.abc import Mapping

from tqdm import tqdm

from synthface import report_page
from synthface.bulk import holds_video
from synthface.detector import Detector, predict_together
from synthface.images import ImageError, ImageInput
from synthface.records import Record, most_worried
from synthface.video import predict_video
from synthface.video_frames import Video

_LISTED = 1000
_MAPS_A_PICTURE = 3


class Report:
    """Counts records, and illustrates the `limit` most suspicious by reading their files again."""

    def __init__(self, detectors: Mapping[str, Detector], limit: int) -> None:
        self.verdicts: Counter[str] = Counter()
        self._detectors, self._limit = detectors, limit
        self._top: list[tuple[bool, float, int, str, str]] = []
        self._unjudged: dict[str, list[tuple[str, str]]] = {"error": [], "no_face": []}

    def add(self, record: Record) -> None:
        path, verdict = record["path"], record["verdict"]
        self.verdicts[verdict] += 1
        if verdict in self._unjudged:
            if self.verdicts[verdict] <= _LISTED:
                self._unjudged[verdict].append((path, record["error"] or "no face found"))
            return
        order = verdict == "synthetic", record["p_synthetic"], -self.verdicts.total()
        heapq.heappush(self._top, (*order, path, verdict))
        if len(self._top) > self._limit + _LISTED:
            heapq.heappop(self._top)

    def write(self, path: str | os.PathLike[str]) -> None:
        ranked = [(name, verdict, p) for _, p, _, name, verdict in sorted(self._top, reverse=True)]
        shown, listed = ranked[: self._limit], ranked[self._limit :]
        judged = self.verdicts.total() - self.verdicts["error"] - self.verdicts["no_face"]
        progress = tqdm(shown, "Report", unit="file", leave=False, disable=None)
        parts = [
            report_page.summary(self.verdicts, list(self._detectors)),
            *(self._card(*row) for row in progress),
            report_page.table("Other files with faces", listed, judged - len(shown)),
            report_page.table("Unreadable", self._unjudged["error"], self.verdicts["error"]),
            report_page.table("No face", self._unjudged["no_face"], self.verdicts["no_face"]),
        ]
        report_page.write(path, parts)

    def _card(self, path: str, verdict: str, p_synthetic: float) -> str:
        try:
            model, picture, note = self._subject(path)
            explanation = self._detectors[model].explain(picture, max_maps=_MAPS_A_PICTURE)
        except (ImageError, ModuleNotFoundError) as error:
            return report_page.card(path, verdict, p_synthetic, None, f"Not shown: {error}")
        if len(self._detectors) > 1:
            note += f" Shown as {model} sees it, the model that gave this verdict."
        return report_page.card(path, verdict, p_synthetic, explanation, note)

    def _subject(self, path: str) -> tuple[str, ImageInput, str]:
        """The model that decided, the picture or frame that it went by, and a note on that."""
        models, detectors = list(self._detectors), list(self._detectors.values())
        if not os.path.isfile(path):
            raise ImageError("the file cannot be read a second time")
        if not holds_video(path):
            if len(models) == 1:
                return models[0], path, ""
            (results,) = predict_together(detectors, [path])
            return models[most_worried(results)], path, ""
        videos = predict_video(detectors, path)
        index = most_worried(videos)
        frames, score = videos[index].frames, videos[index].p_synthetic
        time = next((frame.time for frame in frames if frame.result.p_synthetic == score), 0.0)
        _, picture = next(Video.open(path).frames([time]))
        note = f"A video. This is its frame at {time:.1f} s, the median of {len(frames)} by score."
        return models[index], picture, note
