package profile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/internal/encoding/printable"
)

// Variable names the file for each job's report.
const Variable = "TROUPE_PROFILE"

// Stderr is the name that stands for standard error.
const Stderr = "-"

// JSON returns the whole report for programs.
func (r *Report) JSON() []byte {
	data, _ := json.MarshalIndent(r, "", "  ") // of numbers, all finite, and strings
	return append(printable.JSON(data), '\n')
}

// Save writes the report in the form that the file's name asks for. If that fails, the text goes to
// standard error, since the job may be costly to repeat.
func (r *Report) Save(name string) error {
	form := r.Text
	switch strings.ToLower(filepath.Ext(name)) {
	case ".json":
		form = r.JSON
	case ".html", ".htm":
		form = r.HTML
	}
	if name == Stderr {
		_, err := os.Stderr.Write(form())
		return err
	}
	if err := os.WriteFile(name, form(), 0o666); err != nil {
		_ = r.Save(Stderr)
		return fmt.Errorf("the profile went to standard error instead: %w", err)
	}
	return nil
}
