package comm

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/troupe/troupe/internal/encoding/printable"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// The ways in which a communicator comes to be.
const (
	kindWorld  = "world"
	kindDup    = "dup"
	kindSplit  = "split"
	kindCreate = "create"
)

// A lineage is a communicator's place among its ancestors. It outlives the group for as long as any
// descendant does, so that revoking an ancestor reaches them, and it keeps no group alive.
type lineage struct {
	id     uint64 // the same on every node
	parent *lineage
	kind   string
	number int     // among the parent's children of that kind, or 0 if they are not numbered
	color  int     // tells the results of one split apart
	token  string  // the job name in its subjects, which after a merge is not that of every member's job
	origin *origin // set if a merge has made it

	dupDepth int     // how many Dups in a row have led to it
	anchor   *anchor // the nearest among those, itself included, or nil

	soundAt   atomic.Uint64 // a count of the job's faults at which neither it nor an ancestor was revoked
	path      atomic.Pointer[string]
	given     atomic.Pointer[string] // by SetName
	revoked   atomic.Pointer[revocation]
	abandoned atomic.Pointer[revocation] // a rank has freed it, which ends only its collectives
	group     weak.Pointer[group]        // set if other processes can send to it
}

func (l *lineage) child(kind string, number, color int) *lineage {
	child := &lineage{id: childID(l.id, kind, number, color), parent: l, kind: kind, number: number, color: color}
	if kind == kindDup {
		if child.dupDepth, child.anchor = l.dupDepth+1, l.anchor; child.dupDepth%anchorEvery == 0 {
			child.anchor = &anchor{lineage: child}
		}
	}
	return child
}

func childID(parent uint64, kind string, number, color int) uint64 {
	return mix(mix(mix(parent, uint64(kind[0])), uint64(number)), uint64(color))
}

// mix hashes two numbers, alike in every process.
func mix(a, b uint64) uint64 {
	x := (a ^ a>>31) * 0x9e3779b97f4a7c15
	x = (x ^ x>>29 + b + 1) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

const (
	mostNamed   = 8  // generations in a name
	longestName = 64 // characters of one that is given
)

func (l *lineage) setName(name string) {
	if name == "" {
		l.given.Store(nil)
		return
	}
	name = printable.Text(fmt.Sprintf("%.*s", longestName, name))
	if old := l.given.Load(); old == nil || *old != name {
		l.given.Store(&name)
	}
}

// nearestName returns the name given to l or else to a near ancestor, or nil.
func (l *lineage) nearestName() *string {
	for n := 0; l != nil && n < mostNamed; l, n = l.parent, n+1 {
		if given := l.given.Load(); given != nil {
			return given
		}
	}
	return nil
}

// name is how errors call the communicator, such as "world/split1/dup2" or "rows/dup2".
func (l *lineage) name() string { return l.wordName(true) }

func (l *lineage) wordName(useGiven bool) string {
	var parts []string
	for ; l != nil && len(parts) < mostNamed; l = l.parent {
		if given := l.given.Load(); given != nil && useGiven {
			parts, l = append(parts, *given), nil
			break
		}
		if l.number == 0 {
			parts = append(parts, l.kind)
		} else {
			parts = append(parts, l.kind+strconv.Itoa(l.number))
		}
	}
	if l != nil {
		parts = append(parts, "...")
	}
	slices.Reverse(parts)
	return strings.Join(parts, "/")
}

// These keep a subject and its reply subject within a server's control line, whatever the namespace.
const (
	longestPath         = 400
	longestTokenAndPath = 1024
)

// subjectPath returns the communicator's tokens in a subject, after the job's.
func (l *lineage) subjectPath() string {
	if known := l.path.Load(); known != nil {
		return *known
	}
	var path string
	switch {
	case l.kind == kindSplit:
		path = fmt.Sprintf("%s%d-%d", l.kind, l.number, l.color)
	case l.number > 0:
		path = l.kind + strconv.Itoa(l.number)
	default:
		path = fmt.Sprintf("%s-%012x", l.kind, l.id>>16)
	}
	if l.parent != nil {
		if path = l.parent.subjectPath() + "." + path; len(path) > min(longestPath, longestTokenAndPath-len(l.token)) {
			path = fmt.Sprintf("deep-%012x", l.id>>16)
		}
	}
	l.path.Store(&path)
	return path
}

// firstRevoked returns the nearest of l and its ancestors that is revoked, or nil. faults is the job's
// count, read beforehand. Until that changes, no later search passes the same ancestors again.
func (l *lineage) firstRevoked(faults uint64) *lineage {
	end := l
	for ; end != nil && end.soundAt.Load() != faults; end = end.parent {
		if end.revoked.Load() != nil {
			return end
		}
	}
	for ; l != end; l = l.parent {
		l.soundAt.Store(faults)
	}
	return nil
}

// anchorEvery is the distance between the anchors of a chain of Dups, and so bounds an address.
const anchorEvery = 16

// An anchor is a Dup at which the addresses of itself and of its next descendants start.
type anchor struct {
	*lineage
	introduced sync.Map // has the address of each peer that has been sent a packetIntroduce
}

// introduce has a peer make the anchor's group, if it has not yet, before later packets refer to it.
func (a *anchor) introduce(to *peer) {
	if _, done := a.introduced.Load(to.address); done {
		return
	}
	if earlier := a.parent.anchor; earlier != nil {
		earlier.introduce(to)
	}
	head := appendHeader(nil, packetIntroduce, to.run, to.job.run)
	_ = to.post(controlMailbox, "", append(wire.AppendInt(a.parent.appendDups(head), a.number), 0)) // fails only with the link
	a.introduced.Store(to.address, nil)
}

// appendAddress writes how a packet finds the communicator: the nearest ancestor that is an anchor or was
// made by communicating, and the Dups from there, which the receiver may not have made yet.
func (l *lineage) appendAddress(b []byte) []byte {
	return append(l.appendDups(b), 0)
}

func (l *lineage) appendDups(b []byte) []byte {
	if l.dupDepth%anchorEvery == 0 {
		return wire.AppendID(b, l.id)
	}
	return wire.AppendInt(l.parent.appendDups(b), l.number)
}
