// Usage: sumdb VERIFIER_KEY LOG PROOF. Checks the checkpoint beside LOG, and the proof, with golang.org/x/mod/sumdb.
package main

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	verifier := must(note.NewVerifier(os.Args[1]))
	signed := must(note.Open(must(os.ReadFile(os.Args[2]+".checkpoint")), note.VerifierList(verifier)))
	root := must(tlog.ParseHash(strings.Split(signed.Text, "\n")[2]))

	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, err error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return
	})
	lines := bytes.Split(bytes.TrimSpace(must(os.ReadFile(os.Args[2]))), []byte("\n"))
	for index, line := range lines {
		stored = append(stored, must(tlog.StoredHashes(int64(index), line, reader))...)
	}
	size := int64(len(lines))
	if must(tlog.TreeHash(size, reader)) != root {
		log.Fatal("the log has another root")
	}

	var proof struct {
		Entry string
		Index int64
		Path  []string
	}
	must(0, json.Unmarshal(must(os.ReadFile(os.Args[3])), &proof))
	path := make(tlog.RecordProof, len(proof.Path))
	for at, hash := range proof.Path {
		copy(path[at][:], must(hex.DecodeString(strings.TrimPrefix(hash, "sha256:"))))
	}
	must(0, tlog.CheckRecord(path, size, root, proof.Index, tlog.RecordHash([]byte(proof.Entry))))
	fmt.Println("accepted", size)
}
