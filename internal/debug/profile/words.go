package profile

import (
	"fmt"
	"math"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/printable"
)

func duration(seconds float64) time.Duration { return time.Duration(math.Round(seconds * 1e9)) }

// seconds words a time to three digits, such as "12.3ms".
func seconds(s float64) string {
	d, unit := duration(s), time.Nanosecond
	for d/unit >= 1000 && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}

func fraction(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return part / whole
}

func percent(part, whole float64) string { return fmt.Sprintf("%.0f%%", 100*fraction(part, whole)) }

func times(more, less float64) string {
	if more > 100*less {
		return "over 100 times"
	}
	return fmt.Sprintf("%.1f times", more/less)
}

func rate(bytesPerSecond float64) string { return fault.Bytes(int64(bytesPerSecond)) + "/s" }

// heading words the job, such as "job cg, 4 ranks on 2 nodes, ran 12.3s".
func (r *Report) heading() string {
	ran := "ran"
	if r.Failed {
		ran = "failed after"
	}
	return fmt.Sprintf("job %s, %s on %s, %s %s", printable.Text(r.Job), fault.Count(r.Size, "rank"), fault.Count(len(r.Nodes), "node"), ran, seconds(r.Seconds))
}

func (s Split) words() string {
	return fmt.Sprintf("%s computing, %s waiting, %s moving data", percent(s.Computing, s.total()), percent(s.Waiting, s.total()), percent(s.Moving, s.total()))
}

// statements returns the verdict and the further findings.
func (r *Report) statements() []string {
	all := []string{r.Verdict}
	for _, f := range r.Findings[min(1, len(r.Findings)):] {
		all = append(all, f.Text)
	}
	return all
}

var lineColumns = []string{"call", "line", "calls", "bytes", "least", "mean", "most", "waiting", "moving", "late rank"}

// cells returns a line's lineColumns. Its shares are of all ranks' time.
func (r *Report) cells(l *Line) []string {
	line, calls, bytes, late := "-", "-", "-", "-"
	if l.Line != "" {
		line = printable.Text(l.Line)
	}
	if l.Calls > 0 {
		calls = fmt.Sprint(l.Calls)
	}
	if l.Bytes > 0 {
		bytes = fault.Bytes(l.Bytes)
	}
	if len(l.Late) > 0 && l.Waiting > l.Moving/100 {
		late = fmt.Sprintf("%d (%s)", l.Late[0].Rank, percent(l.Late[0].Seconds, l.Waiting))
	}
	return []string{l.what(), line, calls, bytes, seconds(l.Least), seconds(l.Mean), seconds(l.Most), percent(l.Waiting, r.total()), percent(l.Moving, r.total()), late}
}
