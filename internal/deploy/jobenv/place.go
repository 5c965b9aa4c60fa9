package jobenv

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
)

// A variable holds at most 128 KiB on Linux and 32 KiB on Windows, which is too little for a large
// rankfile. Such a text is compressed, and cut into TROUPE_PLACE_0, TROUPE_PLACE_1 and so on.
// TROUPE_PLACE is then packedPrefix and their number.
const (
	packedPrefix = "packed:"
	pieceSize    = 32_000
	maxUnpacked  = 256 * MaxRanks
)

func pieceName(i int) string { return fmt.Sprint("TROUPE_PLACE_", i) }

// packPlace returns the variables for a text of TROUPE_PLACE. One that fits stays as it is.
func packPlace(text string) []string {
	if len(text) <= pieceSize || runtime.GOOS != "windows" && len(text) < 128<<10-len("TROUPE_PLACE=") {
		return []string{"TROUPE_PLACE=" + text}
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text) // a buffer takes everything
	_ = w.Close()
	var env []string
	for piece := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, packed.Bytes()), pieceSize) {
		env = append(env, pieceName(len(env))+"="+string(piece))
	}
	return append(env, fmt.Sprint("TROUPE_PLACE=", packedPrefix, len(env)))
}

// unpackPlace returns the text that packPlace was given.
func unpackPlace(getenv func(string) string) (string, error) {
	count, isPacked := strings.CutPrefix(getenv("TROUPE_PLACE"), packedPrefix)
	if !isPacked {
		return count, nil
	}
	pieces, err := number("TROUPE_PLACE", count, 1, MaxRanks)
	if err != nil {
		return "", err
	}
	var packed strings.Builder
	for i := range pieces {
		packed.WriteString(getenv(pieceName(i)))
	}
	var text []byte
	r, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed.String())))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(r, maxUnpacked))
	}
	if err != nil {
		return "", fmt.Errorf("TROUPE_PLACE needs %s to %s as \"troupe run\" has set them: %w", pieceName(0), pieceName(pieces-1), err)
	}
	return string(text), nil
}
