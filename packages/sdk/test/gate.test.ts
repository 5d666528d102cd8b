import { expect, it } from '@jest/globals';
import { Gate } from '../src/gate.js';

it('lets a waiter leave the line without taking or losing a turn', async () => {
  const gate = new Gate(1);
  const order: string[] = [];
  let finish = () => {};
  const first = gate.pass(undefined, () => new Promise<void>((resolve) => (finish = resolve)));
  const impatient = new AbortController();
  const second = gate.pass(impatient.signal, async () => order.push('second'));
  const third = gate.pass(undefined, async () => order.push('third'));
  impatient.abort(new Error('too late'));
  await expect(second).rejects.toThrow('too late');
  expect(order).toEqual([]);
  finish();
  await Promise.all([first, third]);
  expect(order).toEqual(['third']);
});
