package results

import "embed"

// WriteUps has the track record, releases.md, and the pages on real bugs under findings/.
//
//go:embed releases.md findings/*.md
var WriteUps embed.FS
