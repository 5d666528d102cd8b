import { execa } from 'execa';
import { parseAllDocuments } from 'yaml';
import { CHART } from './installed.js';

/** The objects that the chart makes of `values`, which are an object or the text of a file. */
export async function render(values: object | string, chart = CHART, namespace = 'hawser') {
  const input = typeof values === 'string' ? values : JSON.stringify(values);
  const { stdout } = await execa('helm', ['template', 'hawser', chart, '-n', namespace, '-f', '-'], { input });
  // Kubernetes reads YAML 1.1, in which a bare `no` is a boolean.
  const all = parseAllDocuments(stdout, { version: '1.1' }).flatMap((document) => document.toJS() ?? []);
  const find = (kind: string, name?: string) =>
    all.find((object) => object.kind === kind && (name === undefined || object.metadata.name === name));
  return { all, find };
}
