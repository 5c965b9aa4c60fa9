package codec

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/troupe/troupe/internal/encoding/zone"
)

// A time in UTC is msgpack's timestamp. Any other is the array [timestamp, offset, name, kind] of
// the timestamp and a zone.Zone, but in the portable dialect, which has only the instant.
const zonedParts = 4

var errTime = errors.New("found a malformed time")

func (e *encoder) time(t time.Time) error {
	if e.dialect == portable || t.Location() == time.UTC {
		e.buf = appendTimestamp(e.buf, t)
		return nil
	}
	z, err := zone.Of(t)
	if err != nil {
		return err
	}
	if z == (zone.Zone{Kind: zone.Fixed, Name: "UTC"}) { // a copy of time.UTC
		return e.time(t.UTC())
	}
	if err := e.open(array, zonedParts); err != nil {
		return err
	}
	e.buf = appendInt(appendTimestamp(e.buf, t), int64(z.Offset))
	err = e.text(z.Name)
	e.buf = appendInt(e.buf, int64(z.Kind))
	e.depth--
	return err
}

// appendTimestamp appends the shortest of the three forms that holds t.
func appendTimestamp(b []byte, t time.Time) []byte {
	const fixExt4, fixExt8 = 0xd6, 0xd7
	sec, nsec := uint64(t.Unix()), uint64(t.Nanosecond())
	switch {
	case nsec == 0 && sec <= math.MaxUint32:
		return binary.BigEndian.AppendUint32(append(b, fixExt4, extTimestamp), uint32(sec))
	case sec < 1<<34:
		return binary.BigEndian.AppendUint64(append(b, fixExt8, extTimestamp), nsec<<34|sec)
	default:
		b = append(appendHead(b, extension, 12), extTimestamp)
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(b, uint32(nsec)), sec)
	}
}

// timestamp returns the instant in t, in the local zone.
func (t *token) timestamp() (time.Time, error) {
	var sec, nsec uint64
	switch {
	case !t.isExt(extTimestamp):
		return time.Time{}, errTime
	case len(t.data) == 4:
		sec = uint64(binary.BigEndian.Uint32(t.data))
	case len(t.data) == 8:
		both := binary.BigEndian.Uint64(t.data)
		sec, nsec = both&(1<<34-1), both>>34
	case len(t.data) == 12:
		sec, nsec = binary.BigEndian.Uint64(t.data[4:]), uint64(binary.BigEndian.Uint32(t.data))
	default:
		return time.Time{}, errTime
	}
	return time.Unix(int64(sec), int64(nsec)), nil
}

// time reads the timestamp or the array whose bytes are whole.
func (d *decoder) time(whole []byte) (time.Time, error) {
	var head, stamp, offset, name, kind token
	rest := head.read(whole)
	if head.class != array {
		t, err := head.timestamp()
		if d.dialect != portable || t.IsZero() {
			t = t.UTC()
		}
		return t, err
	}
	kind.read(name.read(offset.read(stamp.read(rest))))
	t, err := stamp.timestamp()
	if err != nil || head.n != zonedParts || offset.class != unsigned && offset.class != negative ||
		name.class != text && name.class != blob || kind.class != unsigned || kind.n > uint64(zone.Local) {
		return time.Time{}, errTime
	}
	return zone.Zone{Kind: zone.Kind(kind.n), Name: string(name.data), Offset: int(int64(offset.n))}.In(t)
}
