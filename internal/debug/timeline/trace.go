package timeline

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/report/tap"
)

// A Trace is the events of all nodes. The zero value is empty.
type Trace struct {
	Notes  []string // say what is missing
	tracks map[track][]span
}

// A track is one rank.
type track struct {
	source tap.Source
	rank   int
	node   string
}

type span struct {
	kind             tap.Kind
	name, comm       string
	start, end       time.Duration
	peer, tag, bytes int
}

// Add takes in a batch from a node on whose clock the trace starts at origin.
func (t *Trace) Add(node string, origin int64, b Batch) error {
	if t.tracks == nil {
		t.tracks = map[track][]span{}
	}
	r := wire.Read(b.Events)
	for r.Len() > 0 {
		s := span{kind: tap.Kind(r.Below(len(categories)))}
		source, rank, name, comm := r.Below(len(b.Sources)), r.Int(), r.Below(len(b.Names)), r.Below(len(b.Names))
		s.start = time.Duration(b.Began-origin) + time.Duration(r.Uint())
		s.end = s.start + time.Duration(r.Uint())
		s.peer, s.tag, s.bytes = r.Signed(), r.Signed(), r.Int()
		if r.Err() == nil {
			s.name, s.comm = b.Names[name], b.Names[comm]
			at := track{b.Sources[source], rank, node}
			t.tracks[at] = append(t.tracks[at], s)
		}
	}
	return r.Err()
}

// Size returns how many events the trace has, and of how many ranks.
func (t *Trace) Size() (events, ranks int) {
	for _, spans := range t.tracks {
		events += len(spans)
	}
	return events, len(t.tracks)
}

var categories = [...]string{
	tap.Send: "send", tap.Recv: "recv", tap.Collective: "collective", tap.Wait: "wait", tap.Method: "method", tap.Restart: "restart",
}

// An event is an element of the format's traceEvents. Its times are in microseconds.
type event struct {
	Name     string         `json:"name"`
	Category string         `json:"cat,omitempty"`
	Phase    string         `json:"ph"`
	Start    float64        `json:"ts"`
	Length   float64        `json:"dur"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Args     map[string]any `json:"args,omitempty"`
}

// WriteJSON writes the trace with a process for each job or pool, and a thread for each rank.
func (t *Trace) WriteJSON(w io.Writer) error {
	out := bufio.NewWriter(w) // keeps the first error for Flush
	encoder, separator := json.NewEncoder(out), ""
	fmt.Fprint(out, `{"displayTimeUnit":"ns","otherData":`)
	err := encoder.Encode(map[string][]string{"notes": append([]string{}, t.Notes...)})
	fmt.Fprint(out, `,"traceEvents":[`+"\n")
	for e := range t.events {
		fmt.Fprint(out, separator)
		err, separator = cmp.Or(err, encoder.Encode(e)), ","
	}
	fmt.Fprint(out, "]}\n")
	return cmp.Or(err, out.Flush())
}

func (t *Trace) events(yield func(event) bool) {
	ordered := slices.SortedFunc(maps.Keys(t.tracks), func(a, b track) int {
		return cmp.Or(cmp.Compare(a.source.Name, b.source.Name), cmp.Compare(a.source.ID, b.source.ID),
			cmp.Compare(a.rank, b.rank), cmp.Compare(a.node, b.node))
	})
	process, thread := 0, 0
	describe := func(what, key string, value any) bool {
		return yield(event{Name: what, Phase: "M", Process: process, Thread: thread, Args: map[string]any{key: value}})
	}
	for i, at := range ordered {
		if i == 0 || at.source != ordered[i-1].source {
			if process++; !describe("process_name", "name", at.source.Name) {
				return
			}
		}
		for lane, spans := range lanes(t.tracks[at]) {
			name := fmt.Sprintf("rank %d on %s", at.rank, at.node)
			if thread++; lane > 0 {
				name += fmt.Sprintf(" (%d)", lane+1)
			}
			if !describe("thread_name", "name", name) || !describe("thread_sort_index", "sort_index", thread) {
				return
			}
			for _, s := range spans {
				if !yield(s.event(process, thread)) {
					return
				}
			}
		}
	}
}

// lanes sorts a rank's spans so that those of a lane are nested or apart, as the format demands of
// a thread. It takes more than one only if the rank has made calls on several goroutines at once.
func lanes(spans []span) (lanes [][]span) {
	// By a coarse clock, as Windows has, a short call takes no time. It comes before what starts as it ends.
	slices.SortStableFunc(spans, func(a, b span) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(min(a.end-a.start, 1), min(b.end-b.start, 1)), cmp.Compare(b.end, a.end))
	})
	var open [][]time.Duration // for each lane, the ends of the spans that have begun and not ended
	for _, s := range spans {
		lane := 0
		for ; lane < len(lanes); lane++ {
			ends := open[lane]
			for len(ends) > 0 && ends[len(ends)-1] <= s.start {
				ends = ends[:len(ends)-1]
			}
			if open[lane] = ends; len(ends) == 0 || s.end <= ends[len(ends)-1] {
				break
			}
		}
		if lane == len(lanes) {
			lanes, open = append(lanes, nil), append(open, nil)
		}
		lanes[lane], open[lane] = append(lanes[lane], s), append(open[lane], s.end)
	}
	return lanes
}

func (s span) event(process, thread int) event {
	e := event{
		Name: s.name, Category: categories[s.kind], Phase: "X", Process: process, Thread: thread,
		Start: float64(s.start) / 1e3, Length: float64(s.end-s.start) / 1e3,
	}
	switch s.kind {
	case tap.Send:
		e.Args = map[string]any{"comm": s.comm, "to": s.peer, "tag": s.tag, "bytes": s.bytes}
	case tap.Recv:
		e.Args = map[string]any{"comm": s.comm, "from": orAny(s.peer), "tag": orAny(s.tag)}
	case tap.Collective, tap.Wait:
		e.Args = map[string]any{"comm": s.comm}
	case tap.Restart:
		e.Phase = "i"
	case tap.Method:
	}
	return e
}

func orAny(n int) any {
	if n < 0 {
		return "any"
	}
	return n
}
