// Go's net/http as it comes. See `Plain` in ../workers.py.
package main

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
)

func call(words []string) {
	var body []byte
	status, broke := 0, 0
	reply, err := http.Post(words[1], "application/json", strings.NewReader(words[2]))
	if err == nil {
		defer reply.Body.Close()
		status = reply.StatusCode
		body, err = io.ReadAll(reply.Body)
	}
	if err != nil {
		broke = 1
	}
	fmt.Println(words[0], status, broke, base64.StdEncoding.EncodeToString(body))
}

func main() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		go call(strings.SplitN(lines.Text(), " ", 3))
	}
}
