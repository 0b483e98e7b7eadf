"""Write phrases.csv: model-written, model-labelled sentences of kinds that the corpora have too few of.

Those are negation, degrees of praise, ratings, emoji, courtesy, plain facts, complaints without a harsh word,
developers' jargon, and reviews whose verdict comes last. `benchmarks/hard_phrases.csv` checks on other sentences.
"""

import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import polars as pl

_PER_FRAME = 10


def _words(listed: str) -> list[str]:
    return [word.strip() for word in listed.split(",")]


# Per language: things, praise, blame, and frames with their scores for praise and for blame.
_OPINIONS = [
    (
        "the film, this update, the service, the food, your patch, the hotel, the new design, it, the talk, this app, "
        "the battery, the ending, the documentation, our trip",
        "good, great, helpful, nice, fun, useful, pleasant, impressive, reliable, interesting, worth it, enjoyable",
        "bad, terrible, boring, awful, annoying, ugly, disappointing, useless, confusing, horrible, painful",
        {
            "{thing} is {quality}.": (1.7, -1.8),
            "{thing} is a bit {quality}.": (0.9, -1.0),
            "{thing} is fairly {quality}, I guess.": (1.0, -1.1),
            "{thing} is incredibly {quality}!": (2.8, -2.8),
            "I have never seen anything as {quality} as {thing}.": (2.9, -2.9),
            "{thing} is not {quality}.": (-1.6, 1.0),
            "{thing} wasn't {quality} at all.": (-2.0, 1.5),
            "{thing} isn't very {quality}": (-1.3, 0.7),
            "{thing} was never {quality}.": (-1.7, 1.2),
            "I don't think {thing} is {quality}.": (-1.5, 0.9),
            "I wouldn't call {thing} {quality}.": (-1.2, 0.7),
            "{thing} is no longer {quality}.": (-1.6, 1.2),
            "{thing} is far from {quality}.": (-1.8, 1.2),
            "not {quality}": (-1.6, 1.0),
            "{thing} is not just {quality}, it is really {quality}.": (2.5, -2.5),
            "I can't believe how {quality} {thing} is.": (2.5, -2.5),
            "I expected {thing} to be {quality}, but it wasn't.": (-1.6, 1.2),
            "there is nothing {quality} about {thing}.": (-2.0, 1.3),
        },
    ),
    (
        "the film, this update, the service, the food, your idea, the hotel, the new design, it, this library",
        "like, love, enjoy, recommend, trust",
        "hate, dislike, regret, mind",
        {
            "I don't {quality} {thing}.": (-1.7, 0.8),
            "we did not {quality} {thing} one bit.": (-2.0, 1.2),
            "nobody will {quality} {thing}.": (-1.8, 0.9),
        },
    ),
    (
        "the update, the delivery, this version, the install, your team, the room, it",
        "help, improvement, progress, luck, benefit",
        "problems, complaints, trouble, issues, regrets",
        {"no {quality} with {thing}.": (-1.3, 1.3), "we had no {quality} at all with {thing}.": (-1.6, 1.6)},
    ),
    (
        "这部电影, 服务, 这个版本, 味道, 酒店, 你的想法",
        "好, 满意, 有意思, 方便, 靠谱",
        "差, 糟糕, 无聊, 麻烦, 难用",
        {
            "{thing}很{quality}": (2.0, -2.0),
            "{thing}一点也不{quality}": (-2.0, 1.4),
            "{thing}并不{quality}": (-1.5, 0.9),
        },
    ),
    (
        "der Film, das Essen, der Service, die App",
        "gut, schön, hilfreich, lustig",
        "schlecht, langweilig, schlimm, übel",
        {"{thing} ist {quality}.": (2.0, -2.0), "{thing} ist nicht {quality}.": (-1.6, 1.0)},
    ),
]
# Words that sound violent or dire, in plain instructions and descriptions.
_ACTIONS = _words(
    "kill the worker, kill the job, kill all child threads, kill the server, terminate the session, abort the build, "
    "abort the transaction, destroy the instance, execute the script, dump the core, throw an exception, "
    "raise an error, reap the zombie, drop the table, purge the cache, nuke the branch, strip the symbols, "
    "force push, blame the file, break out of the loop, reject the promise, suppress the warning, hit the endpoint, "
    "collect the garbage, remove the dead code, trap the signal, mock the failure, truncate the log, wipe the disk, "
    "mark the page dirty, panic on overflow, kill the pid, spawn and kill a subprocess, invalidate the token"
)
_INSTRUCTIONS = _words(
    "{}, {}., please {} first., you can {} from the shell., this function will {}., how do I {}?, "
    "then {} and run it again., use this flag to {}."
)
_FAULTS = _words(
    "the crash, the memory leak, the segfault, the deadlock, the fatal exception, the critical bug, the broken build, "
    "the failing test, the race condition, the kernel panic, the data corruption, the timeout error, the regression"
)
_OUTCOMES = {
    "{} is fixed.": 1.2, "fixed {}": 1.0, "{} resolved": 1.1, "{} is gone now.": 1.3, "finally got rid of {}!": 2.0,
    "{} no longer happens.": 1.2, "this patch solves {}.": 1.1, "{} is still not fixed.": -1.6,
    "{} is back again.": -1.5, "the patch did not fix {}.": -1.4, "{} is driving me mad.": -2.4,
    "{} is logged to a file.": 0.0, "add a test for {}": 0.0,
}  # fmt: skip


def _lines(listed: str) -> list[str]:
    return [line.strip() for line in listed.split("|")]


_FACTS = _lines(
    "The invoice is attached. | I ordered the blue one in size M. | My appointment is on Friday at ten. | "
    "We moved to the second floor last spring. | I use the app on my phone and my laptop. | The box holds twelve. | "
    "I'm calling about my account. | My customer number is 48213. | The train leaves at six. | I paid by card. | "
    "We stayed for three nights. | The agenda has four points. | I have been a member since 2019. | "
    "The technician comes on Monday. | I read the first two chapters. | The update was released today. | "
    "Let me check that for you. | Yesterday I worked on the importer, and today I'll write its tests. | "
    "The report covers the third quarter. | It comes with a cable and a manual. | I got your message. | "
    "Die Lieferung kommt am Montag. | Ich habe das Modell in Grau bestellt. | El pedido salió ayer. | "
    "Tengo una cita a las cuatro. | J'ai reçu la facture ce matin. | Le magasin ouvre à neuf heures. | "
    "Ho prenotato per due persone. | Comprei na semana passada. | Заказ оформлен в пятницу. | 会议改到下午三点。 | "
    "我买的是黑色的。 | 荷物は明日届きます。 | Siparişi dün verdim. | Zamówienie złożyłem wczoraj. | "
    "Ik heb het gisteren besteld."
)
_COURTESIES = _lines(
    "Apologies for the late reply. | Sorry to bother you. | Sorry, I only just saw this. | Excuse the slow answer. | "
    "Pardon the interruption. | Sorry for the long message. | Forgive me if this was asked before. | "
    "Sorry to keep you waiting. | Apologies for the confusion. | Sorry, one more question. | "
    "I'm sorry, say that again? | Good morning. | Dear Sir or Madam, | Hi all, | Thanks in advance. | Kind regards. | "
    "Please let me know. | Entschuldigen Sie die späte Antwort. | Perdón por la demora. | Désolé pour le retard. | "
    "不好意思，回复晚了。"
)
_IMPLIED = {
    -2.0: _lines(
        "I want my money back. | Close my account, I'm leaving. | I'll be taking my business elsewhere. | "
        "Never again. | I was on hold for an hour and then cut off. | "
        "You charged me twice and I'm still waiting for the refund. | Three weeks, and still no sign of my order. | "
        "Nobody ever called me back. | It stopped working after two days. | "
        "I've explained this to four different people. | How is this still not sorted out? | "
        "It went straight in the bin. | I'd like to speak to your manager. | I'm sending it back. | Save your money. | "
        "I won't be renewing. | Half the parts were missing. | You promised it would be here last week. | "
        "Does anyone there actually answer? | We lost a whole day of work to this. | I have uninstalled it. | "
        "The room smelled of smoke. | I give up. | Oh wonderful, it's down again. | "
        "Thanks a lot for ruining my weekend. | Just what I needed, another hidden fee. | Ich will mein Geld zurück. | "
        "Nie wieder. | Llevo un mes esperando una respuesta. | No pienso volver. | Personne ne m'a jamais rappelé. | "
        "用了两天就坏了。 | Верните деньги. | Bir daha asla."
    ),
    2.0: _lines(
        "I've already ordered a second one. | We'll be back next year. | It was sorted out in five minutes. | "
        "I've told all my friends about it. | Worth every penny. | I couldn't put it down. | "
        "It paid for itself in a month. | Ten years on, it still works like new. | "
        "They went out of their way for us. | It came a day early. | I don't know how I managed without it. | "
        "Exactly what I was looking for. | It just works. | My kids ask for it daily. | Jederzeit wieder. | "
        "Repetiremos seguro. | Je rachèterai sans hésiter. | 还会回购的。 | Буду заказывать ещё."
    ),
}
_EMOJI = {
    2.2: "😍 🥰 🥳 🤩 😊 😀 😁 😃 😄 ❤ 💖 💕 💯 🎉 🎊 👏 🙌 🫶 🏆 😻",
    1.5: "👍 👌 🙂 ☺ 💪 😎 🤗 ✨ 🚀 🔥 😋 😌 💚 💙 :) :D",
    0.0: "📦 📅 📞 📎 🚗 🏠 💻 👉 📌 🕒 📧 🛒",
    -1.5: "👎 🙄 😒 😕 🙁 ☹ 😞 😔 😟 😑 🤦 😩 😫 🥱 🫤 😬 😣 :(",
    -2.3: "😡 🤬 😠 😤 🤮 🤢 💩 😢 😭 💔 🖕 👿 😖 🤡",
}
_RATING_FRAMES = _lines(
    "{n}/{top} | {n}/{top} | {n} out of {top} | I'd give it {n}/{top}. | Rating: {n}/{top} | {fact} {n}/{top}. | "
    "{n} von {top} | Le doy un {n} de {top}. | Ma note : {n}/{top}"
)
_NOT_RATINGS = _lines(
    "The meeting is on {n}/10. | Part {n}/10 is online. | See page {n} of 10. | Step {n}/10: open the lid."
)
_TURNS = _lines(
    "But | Still, | However, | And yet | In the end, though, | Even so, | All in all, | Overall, | Bottom line:"
)
_VERDICTS = {
    -2.0: _lines(
        "I regret buying it. | I can't recommend it. | it isn't worth the price. | we won't come again. | "
        "it was a real letdown. | none of that makes up for the rest, so stay away. | "
        "I wish I had chosen something else."
    ),
    2.0: _lines(
        "I'm really glad I bought it. | I recommend it warmly. | it is well worth the price. | "
        "we'll gladly come again. | it won me over. | those are small things, and I love it. | "
        "I would choose it again any day."
    ),
}

Sentences = list[tuple[str, float]]


def _everyday(chance: random.Random) -> Sentences:
    sentences = [(text, 0.0) for text in (*_FACTS, *_COURTESIES)]
    sentences += [(f"{courtesy} {fact}", 0.0) for courtesy in _COURTESIES for fact in chance.sample(_FACTS[:21], 3)]
    for score, texts in _IMPLIED.items():
        openings = ["", *(f"{opening} " for opening in (chance.choice(_FACTS[:21]), chance.choice(_COURTESIES[:14])))]
        sentences += [(opening + text, score) for text in texts for opening in chance.sample(openings, 2)]
    for score, symbols in _EMOJI.items():
        sentences += [(f"{fact.strip('.。')} {s}", score) for s in symbols.split() for fact in chance.sample(_FACTS, 4)]
    return sentences


def _ratings(chance: random.Random) -> Sentences:
    sentences = [(frame.format(n=n), 0.0) for frame in _NOT_RATINGS for n in (1, 2, 5, 8, 9)]
    for top, lowest, middle in ((10, 0, 5.5), (5, 1, 3)):
        for n in range(lowest, top + 1):
            score = max(round(3 * (n - middle) / (top - middle), 1), -3.0)
            frames = [*_RATING_FRAMES, *(["{n} stars", "★" * n + "☆" * (5 - n), "{fact} {n} stars."] * (top == 5))]
            sentences += [(frame.format(n=n, top=top, fact=chance.choice(_FACTS)), score) for frame in frames]
    return sentences


def _late_verdicts(chance: random.Random) -> Iterator[tuple[str, float]]:
    things, praise, blame = map(_words, _OPINIONS[0][:3])
    for score, verdicts in list(_VERDICTS.items()) * 50:
        lead_in = [
            f"{thing.capitalize()} was {chance.choice(praise if score < 0 else blame)}."
            for thing in chance.sample(things, chance.randint(1, 4))
        ]
        lead_in += chance.sample(_FACTS[:16], chance.randint(0, 2))
        chance.shuffle(lead_in)
        yield " ".join([*lead_in, chance.choice(_TURNS), chance.choice(verdicts)]), 0.8 * score


def _frames() -> Iterator[Sentences]:
    for things, praise, blame, frames in _OPINIONS:
        for frame, scores in frames.items():
            for qualities, score in zip((praise, blame), scores, strict=True):
                pairs = product(_words(things), _words(qualities))
                yield [(frame.format(thing=thing, quality=quality), score) for thing, quality in pairs]
    for frame in _INSTRUCTIONS:
        for half in (_ACTIONS[::2], _ACTIONS[1::2]):
            yield [(frame.format(action), 0.0) for action in half]
    for frame, score in _OUTCOMES.items():
        yield [(frame.format(fault), score) for fault in _FAULTS]
        yield [(frame.format(fault.removeprefix("the ")), score) for fault in _FAULTS[::3]]


def phrases() -> pl.DataFrame:
    chance, rows = random.Random(0), {}
    for sentences in _frames():
        for text, score in chance.sample(sentences, min(_PER_FRAME, len(sentences))):
            rows[text[0].upper() + text[1:] if chance.random() < 0.8 else text] = score
    rows |= dict([*_everyday(chance), *_ratings(chance), *_late_verdicts(chance)])
    return pl.DataFrame({"text": list(rows), "label": list(rows.values()), "split": "train"})


if __name__ == "__main__":
    phrases().write_csv(Path(__file__).with_name("phrases.csv"))
