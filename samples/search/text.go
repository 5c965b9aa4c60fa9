package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"log/slog"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"golang.org/x/text/unicode/norm"
)

// longestLine bounds the memory that reading a file takes.
const longestLine = 64 << 20

// listFiles returns the regular files in and below a folder, less hidden ones.
func listFiles(folder fs.FS) (paths []string, err error) {
	err = fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Type().IsRegular():
			paths = append(paths, path)
		}
		return nil
	})
	return paths, err
}

// countWords counts each word of a text file. For any other file it logs why, and returns nil.
func countWords(folder fs.FS, path string) (map[string]int, error) {
	f, err := folder.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	counts, err := count(transform.NewReader(f, encoding.BOMOverride(transform.Nop)))
	if errors.Is(err, errNotText) || errors.Is(err, bufio.ErrTooLong) {
		slog.Warn("skipped a file", "path", path, "reason", err)
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return counts, nil
}

var errNotText = errors.New("it is not text in UTF-8, or in UTF-16 with a byte order mark")

func count(text io.Reader) (map[string]int, error) {
	counts := map[string]int{}
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, longestLine)
	for lines.Scan() {
		line := lines.Text()
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, errNotText
		}
		for word := range words(line) {
			counts[strings.Clone(word)]++ // or the index would keep every line
		}
	}
	return counts, lines.Err()
}

// words yields the runs of letters and digits, in lower case and with accents in one form.
func words(text string) iter.Seq[string] {
	return strings.FieldsFuncSeq(norm.NFKC.String(strings.ToLower(text)), func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !unicode.IsMark(r)
	})
}
