// Package zone names time zones so that another process can find them, and finds them. It imports
// nothing of troupe.
package zone

import (
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Kind says what a zone's name means.
type Kind uint8

// The kinds. Their numbers are stored.
const (
	Fixed Kind = iota // one offset for all time, as from time.FixedZone; the name is only a label
	Named             // a zone of the IANA database
	Local             // the writer's time.Local; the name is that in the database, or empty if unknown
)

// A Zone describes the location of one time.
type Zone struct {
	Kind   Kind
	Name   string
	Offset int // at that time, in seconds east of UTC
}

// Of describes the location of t.
func Of(t time.Time) (Zone, error) {
	loc := t.Location()
	label, offset := t.Zone()
	if loc == time.Local {
		return Zone{Local, localName(), offset}, nil
	}
	name := loc.String()
	if start, end := t.ZoneBounds(); start.IsZero() && end.IsZero() && label == name {
		return Zone{Fixed, name, offset}, nil
	}
	if name == "Local" { // a copy of it
		return Zone{Local, localName(), offset}, nil
	}
	if known := load(name); known == nil || offsetIn(known, t) != offset {
		return Zone{}, fmt.Errorf("the time zone %q is not one that time.LoadLocation gives; send t.UTC(), or load the zone by its name", name)
	}
	return Zone{Named, name, offset}, nil
}

// In returns the instant t in the zone. Another host's local zone that is not known here becomes
// a fixed one, so that time.Now() can always be sent.
func (z Zone) In(t time.Time) (time.Time, error) {
	switch {
	case z.Kind == Fixed:
		return t.In(time.FixedZone(z.Name, z.Offset)), nil
	case z.Kind == Local && z.Name == localName() && offsetIn(time.Local, t) == z.Offset:
		return t.Local(), nil
	}
	switch loc := load(z.Name); {
	case loc != nil && (z.Kind == Named || offsetIn(loc, t) == z.Offset):
		return t.In(loc), nil
	case z.Kind == Local:
		return t.In(time.FixedZone("", z.Offset)), nil
	default:
		return time.Time{}, fmt.Errorf(`this host lacks the time zone %.64q; import _ "time/tzdata" in the program, or send t.UTC()`, z.Name)
	}
}

func offsetIn(loc *time.Location, t time.Time) int {
	_, offset := t.In(loc).Zone()
	return offset
}

func localName() string {
	if name := time.Local.String(); name != "Local" { // TZ is set, or the program has set time.Local
		return inDatabase(name)
	}
	return systemName()
}

var systemName = sync.OnceValue(func() string {
	path, _ := os.Readlink("/etc/localtime") // where it is no link, the name is unknown
	return inDatabase(path)
})

// inDatabase turns the path of a zone's file into its name.
func inDatabase(path string) string {
	if _, name, ok := strings.Cut(path, "zoneinfo/"); ok {
		return name
	}
	return path
}

// The database has some 600 names. The bounds keep made-up ones from filling the memory.
const (
	mostLoaded  = 4096
	longestName = 128
)

var (
	loaded sync.Map // name to *time.Location, which is nil if there is none
	count  atomic.Int64
)

// load is time.LoadLocation, which reads a file each time, with a memory.
func load(name string) *time.Location {
	if loc, ok := loaded.Load(name); ok {
		return loc.(*time.Location)
	}
	if len(name) > longestName || name == "Local" || !fs.ValidPath(name) {
		return nil
	}
	loc, _ := time.LoadLocation(name) // nil if it fails
	if count.Add(1) > mostLoaded {
		return loc
	}
	first, _ := loaded.LoadOrStore(name, loc)
	return first.(*time.Location)
}
