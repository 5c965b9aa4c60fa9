package frame

import "cmp"

// The versions that this release speaks. A release that raises Version keeps speaking the one before,
// so that a service can upgrade one replica at a time.
//
// Only the streams of links may differ between versions, since only a link agrees on one. Frames
// other than Data, and the bodies of announcements, must stay readable by every version from Oldest
// on. So that any two nodes can tell each other that they have none in common, no version may move
// the versions, the kind, the node or the name, nor renumber Data and Refuse.
const (
	Oldest  = 2
	Version = 2
)

// Versions are the versions that a node speaks.
type Versions struct{ Oldest, Highest uint8 }

// Spoken are this release's versions.
var Spoken = Versions{Oldest, Version}

// Agree returns the highest version that the sender of f speaks too, if there is one.
func (v Versions) Agree(f *Frame) (version uint8, ok bool) {
	version = min(v.Highest, max(f.Highest, f.Version)) // version 1 leaves Highest zero
	return version, version >= max(v.Oldest, f.Version)
}

// Shared reports whether the sender of f speaks any of v. If not, only Kind, Node and Name have a meaning.
func (v Versions) Shared(f *Frame) bool {
	_, ok := v.Agree(f)
	return ok
}

// Stamp marks an encoded frame as one of a node that speaks v. Agreed is its link's version, or 0.
func (v Versions) Stamp(b []byte, agreed uint8) { b[0], b[3] = cmp.Or(agreed, v.Oldest), v.Highest }
