-- What a killed server left in format 0001, as SQL for both databases. Never edit this file:
-- every later release must open it whole. A new format gets a new file.
CREATE TABLE lastword_sessions (
  "key" TEXT NOT NULL,
  owner TEXT NOT NULL,
  id TEXT NOT NULL,
  agent TEXT NOT NULL,
  title TEXT NOT NULL,
  created_at DOUBLE PRECISION NOT NULL,
  updated_at DOUBLE PRECISION NOT NULL,
  pending TEXT,
  turn TEXT NOT NULL,
  frontend TEXT NOT NULL,
  turn_start TEXT,
  lease_until DOUBLE PRECISION,
  stop_reason TEXT,
  last_event BIGINT NOT NULL,
  folded_event BIGINT NOT NULL,
  PRIMARY KEY ("key"),
  CONSTRAINT lastword_sessions_owner_id UNIQUE (owner, id)
);
CREATE TABLE lastword_events (
  session TEXT NOT NULL,
  last_event BIGINT NOT NULL,
  turn TEXT NOT NULL,
  batch TEXT NOT NULL,
  PRIMARY KEY (session, last_event),
  FOREIGN KEY(session) REFERENCES lastword_sessions ("key") ON DELETE CASCADE
);
CREATE TABLE lastword_listeners (
  session TEXT NOT NULL,
  id TEXT NOT NULL,
  is_remote BOOLEAN NOT NULL,
  until DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (session, id),
  FOREIGN KEY(session) REFERENCES lastword_sessions ("key") ON DELETE CASCADE
);
CREATE TABLE lastword_messages (
  session TEXT NOT NULL,
  position INTEGER NOT NULL,
  body TEXT NOT NULL,
  PRIMARY KEY (session, position),
  FOREIGN KEY(session) REFERENCES lastword_sessions ("key") ON DELETE CASCADE
);
CREATE TABLE lastword_notes (
  session TEXT NOT NULL,
  event BIGINT NOT NULL,
  position INTEGER NOT NULL,
  body TEXT NOT NULL,
  PRIMARY KEY (session, event),
  FOREIGN KEY(session) REFERENCES lastword_sessions ("key") ON DELETE CASCADE
);
CREATE TABLE lastword_sessions_version (
  version_num VARCHAR(32) NOT NULL,
  CONSTRAINT lastword_sessions_version_pkc PRIMARY KEY (version_num)
);
CREATE TABLE lastword_turn_starts (
  turn TEXT NOT NULL,
  owner TEXT NOT NULL,
  at DOUBLE PRECISION NOT NULL,
  PRIMARY KEY (turn)
);
INSERT INTO "lastword_sessions" VALUES('1bd297ef75620dd13459c71f','operator','talked','default','Where is order 7? 😀',1798209636.10655,1.79820963623320865631e+09,NULL,'20035832a8733c7163d078b4','events',NULL,NULL,NULL,21,21);
INSERT INTO "lastword_sessions" VALUES('516a386b18b9a3e072865548','operator','waiting','default','Refund 7.',1.79820963625841307633e+09,1.79820963630023384098e+09,'{"message":{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"refund","input":{"label":"7"}}]},"results":[],"approvals":{"c1":null}}','946aee521e115d7bc7a4f93b','events',NULL,NULL,NULL,10,10);
INSERT INTO "lastword_sessions" VALUES('088139051ea144468efa3892','operator','running','default','Tell me more.',1.7982096363208703995e+09,1.79820963632985043522e+09,NULL,'955401ae1d937f8f4efbe8e6','events','[1,null]',1.79820964632985043525e+09,NULL,1,1);
INSERT INTO "lastword_events" VALUES('1bd297ef75620dd13459c71f',1,'ed9956b3304ce753dc99e3aa','[[1,{"type":"message","text":"Where is order 7? \ud83d\ude00\u0000","id":"m1","parts":[{"type":"image","url":"https://example.com/receipt.png"}],"role":"user"}]]');
INSERT INTO "lastword_events" VALUES('1bd297ef75620dd13459c71f',8,'ed9956b3304ce753dc99e3aa','[[2,{"type":"progress","stage":"sent"}],[3,{"type":"progress","stage":"started"}],[4,{"type":"progress","stage":"content"}],[5,{"type":"progress","stage":"validating"}],[6,{"type":"round","parts":[{"type":"tool_use","id":"c1","name":"lookup","input":{"label":"7"}}],"outcome":"tool_use"}],[7,{"type":"tool_use","id":"c1","name":"lookup","input":{"label":"7"}}],[8,{"type":"progress","stage":"tool"}]]');
INSERT INTO "lastword_events" VALUES('1bd297ef75620dd13459c71f',9,'ed9956b3304ce753dc99e3aa','[[9,{"type":"tool_result","id":"c1","name":"lookup","output":"shipped"}]]');
INSERT INTO "lastword_events" VALUES('1bd297ef75620dd13459c71f',16,'ed9956b3304ce753dc99e3aa','[[10,{"type":"progress","stage":"retry"}],[11,{"type":"progress","stage":"sent"}],[12,{"type":"progress","stage":"started"}],[13,{"type":"progress","stage":"content"}],[14,{"type":"text","text":"It has shipped."}],[15,{"type":"progress","stage":"validating"}],[16,{"type":"round","parts":[{"type":"text","text":"It has shipped."}],"outcome":"completed"}]]');
INSERT INTO "lastword_events" VALUES('1bd297ef75620dd13459c71f',18,'ed9956b3304ce753dc99e3aa','[[17,{"type":"progress","stage":"done"}],[18,{"type":"done","text":"It has shipped.","usage":{"input":0,"output":0,"cacheCreation":0,"cacheRead":0},"stopReason":"stop","outcome":"completed"}]]');
INSERT INTO "lastword_events" VALUES('1bd297ef75620dd13459c71f',19,'20035832a8733c7163d078b4','[[19,{"type":"message","text":"And 8?","id":"m2","role":"user"}]]');
INSERT INTO "lastword_events" VALUES('1bd297ef75620dd13459c71f',21,'20035832a8733c7163d078b4','[[20,{"type":"progress","stage":"sent"}],[21,{"type":"error","outcome":"error","error":{"message":"error: http_400: It failed. (upstream local, stream 0663764e995e97228450ba75)"}}]]');
INSERT INTO "lastword_events" VALUES('516a386b18b9a3e072865548',1,'946aee521e115d7bc7a4f93b','[[1,{"type":"message","text":"Refund 7.","id":"m1","role":"user"}]]');
INSERT INTO "lastword_events" VALUES('516a386b18b9a3e072865548',8,'946aee521e115d7bc7a4f93b','[[2,{"type":"progress","stage":"sent"}],[3,{"type":"progress","stage":"started"}],[4,{"type":"progress","stage":"content"}],[5,{"type":"progress","stage":"validating"}],[6,{"type":"round","parts":[{"type":"tool_use","id":"c1","name":"refund","input":{"label":"7"}}],"outcome":"tool_use"}],[7,{"type":"tool_use","id":"c1","name":"refund","input":{"label":"7"}}],[8,{"type":"approval_request","id":"c1","name":"refund","input":{"label":"7"}}]]');
INSERT INTO "lastword_events" VALUES('516a386b18b9a3e072865548',10,'946aee521e115d7bc7a4f93b','[[9,{"type":"progress","stage":"done"}],[10,{"type":"done","text":"","usage":{"input":0,"output":0,"cacheCreation":0,"cacheRead":0},"stopReason":"approval_required","outcome":"tool_use"}]]');
INSERT INTO "lastword_events" VALUES('088139051ea144468efa3892',1,'955401ae1d937f8f4efbe8e6','[[1,{"type":"message","text":"Tell me more.","id":"m1","role":"user"}]]');
INSERT INTO "lastword_messages" VALUES('1bd297ef75620dd13459c71f',0,'{"role":"user","content":[{"type":"text","text":"Where is order 7? \ud83d\ude00\u0000"},{"type":"image","url":"https://example.com/receipt.png"}],"id":"m1"}');
INSERT INTO "lastword_messages" VALUES('1bd297ef75620dd13459c71f',1,'{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"lookup","input":{"label":"7"}}]}');
INSERT INTO "lastword_messages" VALUES('1bd297ef75620dd13459c71f',2,'{"role":"tool","content":[{"type":"tool_result","toolUseId":"c1","name":"lookup","content":"shipped"}]}');
INSERT INTO "lastword_messages" VALUES('1bd297ef75620dd13459c71f',3,'{"role":"assistant","content":"It has shipped."}');
INSERT INTO "lastword_messages" VALUES('1bd297ef75620dd13459c71f',4,'{"role":"user","content":"And 8?","id":"m2"}');
INSERT INTO "lastword_messages" VALUES('516a386b18b9a3e072865548',0,'{"role":"user","content":"Refund 7.","id":"m1"}');
INSERT INTO "lastword_messages" VALUES('088139051ea144468efa3892',0,'{"role":"user","content":"Tell me more.","id":"m1"}');
INSERT INTO "lastword_notes" VALUES('1bd297ef75620dd13459c71f',21,5,'{"type":"error","outcome":"error","error":{"message":"error: http_400: It failed. (upstream local, stream 0663764e995e97228450ba75)"}}');
INSERT INTO "lastword_sessions_version" VALUES('0001');
INSERT INTO "lastword_turn_starts" VALUES('ed9956b3304ce753dc99e3aa','operator',1798209636.10655);
INSERT INTO "lastword_turn_starts" VALUES('20035832a8733c7163d078b4','operator',1.79820963621378183362e+09);
INSERT INTO "lastword_turn_starts" VALUES('946aee521e115d7bc7a4f93b','operator',1.79820963625841307633e+09);
INSERT INTO "lastword_turn_starts" VALUES('955401ae1d937f8f4efbe8e6','operator',1.7982096363208703995e+09);
CREATE INDEX lastword_sessions_recent ON lastword_sessions (owner, updated_at);
CREATE INDEX lastword_sessions_age ON lastword_sessions (updated_at);
CREATE INDEX lastword_sessions_lease ON lastword_sessions (lease_until);
CREATE INDEX lastword_sessions_turn ON lastword_sessions (turn);
CREATE INDEX lastword_listeners_id ON lastword_listeners (id);
CREATE INDEX lastword_turn_starts_owner ON lastword_turn_starts (owner, at);
