// Fits a model with the native command, and checks that WebAssembly gives its predictions.
//
//     node compare.mts CSSR_BINARY BINDINGS_DIRECTORY

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

type Prediction = { class: string | null; score: number; p_value: number };

const CHANNELS: number = 96;
const [executable, directory]: string[] = process.argv.slice(2);

/** Sample `index` lies near the axis `index % classCount`. */
function generateEmbeddings(count: number, classCount: number, seed: number): number[][] {
  let state: number = seed;
  const sampleNoise = (): number => (state = (state * 48271) % 2147483647) / 2147483647 - 0.5;
  return Array.from({ length: count }, (_, index) =>
    Array.from({ length: CHANNELS }, (_, channel) => Number(channel === index % classCount) + 0.3 * sampleNoise()),
  );
}

function writeEmbeddings(name: string, rows: number[][], classCount: number): void {
  const lines = rows.map((embedding, index) => JSON.stringify({ embedding, label: `class ${index % classCount}` }));
  writeFileSync(join(directory, name), lines.join("\n"));
}

function runCommand(command: string): string {
  return execFileSync(executable, [...command.split(" "), "--device", "cpu"], { cwd: directory, encoding: "utf8" });
}

const queries: number[][] = generateEmbeddings(400, 5, 2);
writeEmbeddings("train.jsonl", generateEmbeddings(900, 3, 1), 3);
writeEmbeddings("queries.jsonl", queries, 5);
runCommand("fit train.jsonl -o model.cssr");
const lines: string[] = runCommand("predict model.cssr queries.jsonl --format jsonl").trim().split("\n");
const expected: Prediction[] = lines.map((line) => JSON.parse(line));

const { Model } = await import(join(directory, "cssr_wasm_example.js"));
const model = new Model(readFileSync(join(directory, "model.cssr")));
const actual: Prediction[] = JSON.parse(model.predict(new Float32Array(queries.flat())));
assert.equal(new Set(expected.map((row) => row.class)).size, 4);
assert.deepEqual(actual.map((row) => row.class), expected.map((row) => row.class));
const maxError: number = Math.max(...actual.map((row, index) => Math.abs(row.score - expected[index].score)));
assert.ok(maxError < 1e-3, `the scores differ by ${maxError}`);
assert.throws(() => new Model(new Uint8Array(3)), /truncated|not a/);
console.log(`ok: ${actual.length} equal classes, and scores within ${maxError.toExponential(1)}`);
