package hostfile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/deploy/jobenv"
)

var (
	// ranges has no colon, which tells it from an IPv6 address, and no dot.
	ranges     = regexp.MustCompile(`\[[^\[\]:.]*\]`)
	oneRange   = regexp.MustCompile(`^ *(\d{1,9})(?: *- *(\d{1,9}))? *$`)
	errTooMany = fmt.Errorf("more than %d hosts are named", jobenv.MaxRanks)
)

// maxPattern is the most text, other than ranges, that is repeated for each of their numbers.
const maxPattern = 600

// expand returns the names that patterns such as "n[08-10,12]" and "r[1-2]n[1-4]" stand for, in order.
// A number has as many digits as the first of its range, as in Slurm.
func expand(patterns ...string) ([]string, error) {
	var all []string
	for _, pattern := range patterns {
		texts := ranges.Split(pattern, -1)
		if len(texts) > 1 && len(texts)+len(strings.Join(texts, "")) > maxPattern {
			return nil, fmt.Errorf("%.40q is not a host name", pattern)
		}
		names := []string{texts[0]}
		for i, list := range ranges.FindAllString(pattern, -1) {
			numbers, err := numbersOf(list, (jobenv.MaxRanks-len(all))/len(names))
			if err != nil {
				return nil, fmt.Errorf("%.40q: %w", pattern, err)
			}
			longer := make([]string, 0, len(names)*len(numbers))
			for _, name := range names {
				for _, number := range numbers {
					longer = append(longer, name+number+texts[i+1])
				}
			}
			names = longer
		}
		all = append(all, names...)
	}
	return all, nil
}

// numbersOf reads a list such as "[08-10,12]", which may have no more than limit numbers.
func numbersOf(list string, limit int) (numbers []string, err error) {
	for text := range strings.SplitSeq(strings.Trim(list, "[]"), ",") {
		m := oneRange.FindStringSubmatch(text)
		if m == nil {
			return nil, fmt.Errorf("%.20q is not a range: want numbers such as [08-10,12]", text)
		}
		first, _ := strconv.Atoi(m[1]) // it is digits
		last, err := strconv.Atoi(m[2])
		switch {
		case err != nil:
			last = first
		case last < first:
			return nil, fmt.Errorf("the range %s runs backwards", text)
		}
		if last-first >= limit-len(numbers) {
			return nil, errTooMany
		}
		for n := first; n <= last; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(m[1]), n))
		}
	}
	return numbers, nil
}
