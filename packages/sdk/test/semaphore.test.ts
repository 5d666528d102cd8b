import { expect, it } from '@jest/globals';
import { Semaphore } from '../src/util/semaphore.js';

it('lets a waiter leave the line without taking or losing a turn', async () => {
  const semaphore = new Semaphore(1);
  const order: string[] = [];
  let finish = () => {};
  const first = semaphore.run(undefined, () => new Promise<void>((resolve) => (finish = resolve)));
  const impatient = new AbortController();
  const second = semaphore.run(impatient.signal, async () => order.push('second'));
  const third = semaphore.run(undefined, async () => order.push('third'));
  impatient.abort(new Error('too late'));
  await expect(second).rejects.toThrow('too late');
  expect(order).toEqual([]);
  finish();
  await Promise.all([first, third]);
  expect(order).toEqual(['third']);
});
