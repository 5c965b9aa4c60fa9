package testkit

import (
	"os"
	"testing"
)

// Symlink makes a symbolic link, or skips the test. Windows lets only some users make one, and Wine 8
// reports success and makes none.
func Symlink(t *testing.T, target, link string) {
	t.Helper()
	err := os.Symlink(target, link)
	if err == nil {
		_, err = os.Readlink(link)
	}
	if err != nil {
		t.Skip("cannot make a symbolic link: ", err)
	}
}
