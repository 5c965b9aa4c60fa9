// Package hostfile reads the host lists, hostfiles and rankfiles of Open MPI and MPICH, and Slurm's
// allocations.
package hostfile

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/deploy/jobenv"
)

const maxFileBytes = 64 << 20

var (
	lineEnds      = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "")
	aroundEquals  = regexp.MustCompile(` ?= ?`)
	cellSeparator = ",; "
)

// eachLine calls f with every line that holds more than a comment, its spaces made single and
// removed around "=". It adds the file's name and the line's number to f's error.
func eachLine(name string, r io.Reader, f func(line string) error) error {
	data, err := io.ReadAll(io.LimitReader(r, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return fmt.Errorf("%s: larger than %d MiB", name, maxFileBytes>>20)
	}
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(data))) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return fmt.Errorf("%s:%d: not UTF-8 text: save the file as UTF-8", name, number)
		}
		line = strings.Trim(strings.Join(strings.Fields(line), " "), cellSeparator)
		if line == "" {
			continue
		}
		if err := f(aroundEquals.ReplaceAllString(line, "=")); err != nil {
			return fmt.Errorf("%s:%d: %w", name, number, err)
		}
	}
	return nil
}

func count(what, text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > jobenv.MaxRanks {
		return 0, fmt.Errorf("%s is %.40q: want a whole number from 0 to %d", what, text, jobenv.MaxRanks)
	}
	return n, nil
}
