package goxdcr

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// maxBacklog is how many changes a feed may fall behind before it is cut, as a
// cluster manager would cut it. Its reader then starts over.
const maxBacklog = 4096

// entry is a key of the metadata store. In a feed, one with no value has been
// deleted.
type entry struct {
	Path      string `json:"path"`
	Value     []byte `json:"value"`
	Rev       []byte `json:"rev"`
	Sensitive bool   `json:"sensitive"`
}

// store is the cluster manager's metadata store, metakv. A path that ends in a
// slash names all the keys below it.
type store struct {
	// unrevised stores give out no revisions, and refuse no write.
	unrevised bool

	mu      sync.Mutex
	entries map[string]entry
	writes  int
	// feeds has the folder that each one follows.
	feeds map[chan entry]string
}

func newStore(unrevised bool) *store {
	return &store{unrevised: unrevised, entries: map[string]entry{}, feeds: map[chan entry]string{}}
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := r.ParseForm(); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	switch path := r.URL.Path; {
	case r.Method != http.MethodGet:
		w.WriteHeader(s.change(r))
	case strings.HasSuffix(path, "/"):
		s.list(w, r)
	default:
		s.mu.Lock()
		found, exists := s.entries[path]
		s.mu.Unlock()
		if !exists {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		_ = json.NewEncoder(w).Encode(found)
	}
}

func (s *store) change(r *http.Request) (status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := r.URL.Path
	old, exists := s.entries[path]
	stale := r.Form.Has("create") && exists || r.Form.Has("rev") && r.Form.Get("rev") != string(old.Rev)
	switch {
	case stale && !s.unrevised:
		return http.StatusConflict
	case r.Method == http.MethodPut:
		s.write(entry{Path: path, Value: []byte(r.Form.Get("value")), Sensitive: r.Form.Get("sensitive") == "true"})
	case r.Method != http.MethodDelete:
		return http.StatusMethodNotAllowed
	case exists:
		s.write(entry{Path: path})
	case strings.HasSuffix(path, "/"):
		for _, gone := range s.below(path) {
			s.write(entry{Path: gone.Path})
		}
	}
	return http.StatusOK
}

func (s *store) write(e entry) {
	if s.writes++; e.Value == nil {
		delete(s.entries, e.Path)
	} else {
		if !s.unrevised {
			e.Rev = strconv.AppendInt(nil, int64(s.writes), 10)
		}
		s.entries[e.Path] = e
	}
	for feed, folder := range s.feeds {
		if !strings.HasPrefix(e.Path, folder) {
			continue
		}
		select {
		case feed <- e:
		default:
			close(feed)
			delete(s.feeds, feed)
		}
	}
}

func (s *store) below(folder string) (found []entry) {
	for _, path := range slices.Sorted(maps.Keys(s.entries)) {
		if strings.HasPrefix(path, folder) {
			found = append(found, s.entries[path])
		}
	}
	return found
}

// list sends a folder's keys and then, if asked, every change to them.
func (s *store) list(w http.ResponseWriter, r *http.Request) {
	var feed chan entry
	s.mu.Lock()
	present := s.below(r.URL.Path)
	if r.Form.Get("feed") == "continuous" {
		feed = make(chan entry, maxBacklog)
		s.feeds[feed] = r.URL.Path
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.feeds, feed)
	}()
	// A reader that has left ends the request's context.
	out := json.NewEncoder(w)
	for _, e := range present {
		_ = out.Encode(e)
	}
	for feed != nil && http.NewResponseController(w).Flush() == nil {
		select {
		case e, open := <-feed:
			if !open {
				return
			}
			_ = out.Encode(e)
		case <-r.Context().Done():
			return
		}
	}
}
