package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/schema"
)

// format numbers what docs/checkpoints.md describes. Every later release must read it, as the samples in
// testdata show.
const format = 1

// A manifest says what a checkpoint's data files hold.
type manifest struct {
	Name      string       `json:"name"`
	Saved     time.Time    `json:"saved"`
	Ranks     int          `json:"ranks"`
	BigEndian bool         `json:"bigEndian"`
	Files     []int64      `json:"files"` // the size of each node's data
	Parts     []storedPart `json:"parts"`
}

type storedPart struct {
	Name   string       `json:"name"`
	Kind   partKind     `json:"kind"`
	Plain  bool         `json:"plain"` // stored as its memory, and not as msgpack
	Type   *schema.Type `json:"type"`
	Shape  []int        `json:"shape"`
	Pieces []piece      `json:"pieces"` // by rank
}

// A piece is what one rank has saved of a part. It is never empty.
type piece struct {
	box
	Rank   int     `json:"rank"`
	File   int     `json:"file"`
	Offset int64   `json:"offset"`
	Blocks []block `json:"blocks"` // one after the other
}

// A block is some of a piece's cells, which is read and checked as a whole.
type block struct {
	Cells int    `json:"cells"`
	Bytes int    `json:"bytes"`
	CRC   uint32 `json:"crc"`
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// A manifest's first line has a checksum of all that follows the checksum, the length of the JSON after
// the line, and the format.
const (
	headFormat  = "troupe checkpoint crc %08x length %d format %d\n"
	summedFrom  = len("troupe checkpoint crc 00000000")
	longestHead = 100
)

func (m *manifest) encode() ([]byte, error) {
	body, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	body = append(body, '\n')
	file := append(fmt.Appendf(nil, headFormat, 0, len(body), format), body...)
	copy(file, fmt.Sprintf(headFormat, checksum(file[summedFrom:]), len(body), format))
	return file, nil
}

var errLaterFormat = errors.New("use the release of troupe that wrote it, or a later one")

// readManifest returns the JSON in a file of that size.
func readManifest(file io.ReaderAt, size int64) ([]byte, error) {
	head := make([]byte, min(size, longestHead))
	if _, err := file.ReadAt(head, 0); err != nil {
		return nil, err
	}
	head = head[:bytes.IndexByte(head, '\n')+1]
	var (
		sum            uint32
		length, number int
	)
	if _, err := fmt.Sscanf(string(head), headFormat, &sum, &length, &number); err != nil || len(head) < summedFrom {
		return nil, errors.New("it does not start as a manifest does")
	}
	if got := size - int64(len(head)); got != int64(length) {
		return nil, fmt.Errorf("it has %s after its first line, and should have %d", fault.Count(got, "byte"), length)
	}
	crc := crc32.New(castagnoli)
	if _, err := io.Copy(crc, io.NewSectionReader(file, int64(summedFrom), size)); err != nil {
		return nil, err
	}
	switch {
	case crc.Sum32() != sum:
		return nil, errors.New("its checksum is wrong")
	case number != format:
		return nil, fmt.Errorf("it has format %d, and this program reads format %d: %w", number, format, errLaterFormat)
	}
	body := make([]byte, length)
	_, err := file.ReadAt(body, int64(len(head)))
	return body, err
}

func parseManifest(body []byte) (*manifest, error) {
	var m manifest
	if err := json.Unmarshal(body, &m); err != nil {
		return nil, err
	}
	return &m, m.check()
}

// check sees that the pieces fill each part, and lie within the files. So no count in a manifest that
// passes is larger than its files, whose real sizes are for the caller to check.
func (m *manifest) check() error {
	if m.Ranks < 1 || slices.ContainsFunc(m.Files, func(size int64) bool { return size < 0 }) {
		return errors.New("a count is out of range")
	}
	room := slices.Clone(m.Files)
	for i := range m.Parts {
		if err := m.checkPart(&m.Parts[i], room); err != nil {
			return fmt.Errorf("the part %q: %w", m.Parts[i].Name, err)
		}
	}
	return nil
}

// checkPart takes the part's bytes from the room that is left in each file.
func (m *manifest) checkPart(p *storedPart, room []int64) error {
	cells, ok := countCells(p.Shape)
	switch {
	case p.Type == nil || p.Plain && p.Type.Size < 1 || p.Kind == arrayPart && !p.Plain:
		return errors.New("its type is malformed")
	case !ok || p.Kind != arrayPart && len(p.Shape) != 1 || p.Kind == valuePart && cells != 1:
		return fmt.Errorf("it cannot have the shape %v", p.Shape)
	}
	filled, lastRank := 0, -1
	for _, pc := range p.Pieces {
		switch {
		case pc.Rank <= lastRank || pc.Rank >= m.Ranks || pc.File < 0 || pc.File >= len(m.Files):
			return fmt.Errorf("a piece cannot be of rank %d and in file %d", pc.Rank, pc.File)
		case !pc.within(p.Shape) || p.Kind != arrayPart && pc.First[0] != filled:
			return fmt.Errorf("rank %d's piece is out of place", pc.Rank)
		case pc.cells() > cells-filled:
			return errNotFilled
		}
		if err := p.checkBlocks(pc, m.Files[pc.File], &room[pc.File]); err != nil {
			return fmt.Errorf("rank %d's piece: %w", pc.Rank, err)
		}
		filled, lastRank = filled+pc.cells(), pc.Rank
	}
	if filled != cells || p.Kind == arrayPart && !areDisjoint(p.Pieces, len(p.Shape)) {
		return errNotFilled
	}
	return nil
}

var errNotFilled = errors.New("the ranks' tiles do not fill its shape: all ranks must give the same Array, which must lie on the ranks that opened the Store")

// areDisjoint reports whether the pieces are different tiles of one layout. Along each dimension, any two of
// those have either the same indices or none in common.
func areDisjoint(pieces []piece, dims int) bool {
	sorted := slices.Clone(pieces)
	for dim := range dims {
		slices.SortFunc(sorted, func(a, b piece) int { return a.First[dim] - b.First[dim] })
		for i := 1; i < len(sorted); i++ {
			if a, b := sorted[i-1], sorted[i]; b.First[dim] < a.end(dim) && (a.First[dim] != b.First[dim] || a.Sides[dim] != b.Sides[dim]) {
				return false
			}
		}
	}
	slices.SortFunc(sorted, func(a, b piece) int { return slices.Compare(a.First, b.First) })
	return len(slices.CompactFunc(sorted, func(a, b piece) bool { return slices.Equal(a.First, b.First) })) == len(pieces)
}

func (p *storedPart) checkBlocks(pc piece, fileSize int64, room *int64) error {
	at, left := pc.Offset, pc.cells()
	for _, b := range pc.Blocks {
		switch {
		case b.Cells < 1 || b.Cells > left || b.Bytes < b.Cells || p.Plain && (b.Bytes%b.Cells != 0 || b.Bytes/b.Cells != p.Type.Size):
			return fmt.Errorf("a block cannot have %s in %s", fault.Count(b.Cells, "cell"), fault.Count(b.Bytes, "byte"))
		case at < 0 || int64(b.Bytes) > min(fileSize-at, *room):
			return errors.New("a block lies outside its file")
		}
		at, left, *room = at+int64(b.Bytes), left-b.Cells, *room-int64(b.Bytes)
	}
	if left != 0 {
		return errors.New("its blocks do not fill it")
	}
	return nil
}

// countCells returns the cells in a shape, unless no array can have it.
func countCells(shape []int) (int, bool) {
	limit := math.MaxInt
	for _, side := range shape {
		if side < 0 || side > limit {
			return 0, false
		}
		limit /= max(side, 1)
	}
	return box{Sides: shape}.cells(), len(shape) > 0
}

// within reports whether b has cells, all of which lie in the shape.
func (b box) within(shape []int) bool {
	if len(b.First) != len(shape) || len(b.Sides) != len(shape) {
		return false
	}
	for dim, side := range shape {
		if b.First[dim] < 0 || b.Sides[dim] < 1 || b.Sides[dim] > side-b.First[dim] {
			return false
		}
	}
	return true
}
