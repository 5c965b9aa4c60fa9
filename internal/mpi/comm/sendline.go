package comm

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/rt/callsite"
)

// sendLines remembers which lines of the program a rank sends from, for the warning about messages
// that were never received. A message does not carry its line, which would slow every send. Instead
// a rank notes its first few sends, and later the first with each tag and type.
type sendLines struct {
	noted atomic.Uint64 // has the bit of each tag and type that needs no more notes

	mu    sync.Mutex
	sends int
	lines []sendLine
}

// A sendLine is a line that has sent messages of a tag and type.
type sendLine struct {
	Tag  int
	Type uint64
	Line string
}

const (
	notedSends    = 64
	mostSendLines = 32
	allNoted      = ^uint64(0)
)

func (s *sendLines) note(tag int, kind *codec.Type) {
	if bit := uint64(1) << ((uint64(tag) + kind.ID) % 64); s.noted.Load()&bit == 0 {
		s.add(sendLine{Tag: tag, Type: kind.ID}, bit)
	}
}

func (s *sendLines) add(l sendLine, bit uint64) {
	var stack callsite.Stack
	callsite.Capture(&stack)
	l.Line = stack.String()

	s.mu.Lock()
	defer s.mu.Unlock()
	if l.Line != "" && !slices.Contains(s.lines, l) {
		s.lines = append(s.lines, l)
	}
	if s.sends++; len(s.lines) >= mostSendLines {
		s.noted.Store(allNoted)
	} else if s.sends > notedSends {
		s.noted.Or(bit)
	}
}

// senders is a sendLine, and the ranks of one process that have it, in ascending order.
type senders struct {
	At    sendLine
	Ranks []int
}

func (j *Job) localSenders() (all []senders) {
	index := map[sendLine]int{}
	for i := range j.ranks {
		r := &j.ranks[i]
		r.sendLines.mu.Lock()
		for _, l := range r.sendLines.lines {
			if _, known := index[l]; !known {
				index[l], all = len(all), append(all, senders{At: l})
			}
			all[index[l]].Ranks = append(all[index[l]].Ranks, r.world)
		}
		r.sendLines.mu.Unlock()
	}
	return all
}

// tellSenders gives the local ranks' lines to the nodes that they may have sent to. The caller holds
// j.mu, so the packets go out before the news that this node is done.
func (j *Job) tellSenders() {
	if len(j.peers) == 1 {
		return
	}
	all := j.localSenders()
	body, err := codec.Append(nil, all)
	for _, p := range j.peers {
		if all != nil && err == nil && p != j.self && p.sent.Load() > 0 {
			p.tell(packetSenders, body)
		}
	}
}

// linesOf words the lines from which a rank has sent such messages, or returns "" if none is known.
func linesOf(all []senders, world, tag int, typeID uint64) string {
	var lines []string
	for _, s := range all {
		if s.At.Tag != tag || s.At.Type != typeID {
			continue
		}
		if _, found := slices.BinarySearch(s.Ranks, world); found {
			lines = append(lines, s.At.Line)
		}
	}
	return strings.Join(lines, " or ")
}
