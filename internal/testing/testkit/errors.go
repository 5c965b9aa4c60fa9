package testkit

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// WantError returns nil if err matches target, unless that is nil, and has all the words. Otherwise
// it returns an error with the caller's line. So it suits a rank's body, which cannot call t.Fatal.
func WantError(err, target error, words ...string) error {
	if err != nil && (target == nil || errors.Is(err, target)) &&
		!slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(err.Error(), w) }) {
		return nil
	}
	// Neither is wrapped, or the complaint would pass for the error that was wanted.
	_, file, line, _ := runtime.Caller(1)
	return fmt.Errorf("%s:%d: got %s, want an error that matches %s and has %q", filepath.Base(file), line, fmt.Sprint(err), fmt.Sprint(target), words)
}
