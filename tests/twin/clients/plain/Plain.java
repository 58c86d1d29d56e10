// Java's HttpClient as it comes. See `Plain` in ../workers.py.
import java.io.*;
import java.net.URI;
import java.net.http.*;
import java.util.Base64;

public class Plain {
    static final HttpClient CLIENT = HttpClient.newHttpClient();

    static void call(String[] words) {
        var request = HttpRequest.newBuilder(URI.create(words[1]))
            .header("content-type", "application/json")
            .POST(HttpRequest.BodyPublishers.ofString(words[2]))
            .build();
        var body = new ByteArrayOutputStream();
        int status = 0, broke = 0;
        try {
            var reply = CLIENT.send(request, HttpResponse.BodyHandlers.ofInputStream());
            status = reply.statusCode();
            reply.body().transferTo(body);
        } catch (IOException | InterruptedException error) {
            broke = 1;
        }
        var encoded = Base64.getEncoder().encodeToString(body.toByteArray());
        System.out.println(words[0] + " " + status + " " + broke + " " + encoded);
    }

    public static void main(String[] args) {
        new BufferedReader(new InputStreamReader(System.in))
            .lines()
            .forEach(line -> new Thread(() -> call(line.split(" ", 3))).start());
    }
}
