"""What counts as a secret, and what does not."""

import random
import string

import pytest

from tfscope.collectors.source.lines import shown_lines
from tfscope.recording.secrets import SourceFile, mask_command, mask_source, mask_text, masked


@pytest.mark.parametrize(
    "line",
    [
        'client = Client(api_key="¤", retries=3)',
        "os.environ['AWS_SECRET_ACCESS_KEY'] = '¤'",
        'config = {"dbPassword": "¤", "port": 5432}',
        'TOKEN: str = "¤"',
        'os.environ.get("HF_TOKEN", "¤")',
        'parser.add_argument("--password", type=str, default="¤")',
        'wandb.login(key="¤")',
        'load("postgres://me:¤@db/x")',
        'get("https://host/data?sig=¤&part=2")',
        'get(url, headers={"Authorization": "¤"})',
        'os.system("curl --token ¤ host")',
        "fetch()  # password: ¤",
    ],
)
def test_a_secret_in_a_source_line_is_masked_and_the_rest_stays(line):
    assert (
        mask_source(line.replace("¤", "hunter2")) == line.replace("¤", "***") == mask_source(line.replace("¤", "***"))
    )


@pytest.mark.parametrize("token", ["hf_" + "aB3" * 11, "AKIA" + "A7" * 8, "0a1b" * 10, "wJ3lr/XUt9nF+K7bPxR2fiCY8z"])
def test_a_token_is_known_by_its_shape(token):
    assert mask_source(f'connect("{token}")') == 'connect("***")'


def test_a_secret_that_is_named_on_the_line_before_is_masked():
    assert shown_lines(["PASSWORD = (", "", '    "hunter2"', ")"])[2] == '    "***"'


@pytest.mark.parametrize(
    "line",
    [
        'Tokenizer(oov_token="<unk>", pad_token="[PAD]")',
        'rows.sort(key="loss"); token = next(tokens)',
        'load("bert-base-multilingual-cased", label_key="y", path="runs/ResNet50V2_2024_final/weights")',
        'x = batch["token"] if kind else np.zeros(3)',
        "best = np.argsort(scores)[-num_paths:], x[-a:b], sorted(rows, key=len), connect(password=args.password)",
    ],
)
def test_the_tokens_and_keys_of_machine_learning_are_no_secrets(line):
    assert mask_source(line) == line


def test_a_command_line_keeps_all_but_its_secrets():
    words = [
        "env",
        "WANDB_API_KEY=¤",
        "train.py",
        "--token=¤",
        "--db-password",
        "¤",
        "--max_tokens",
        "9",
        "--tokenizer",
        "bert",
        "s3://me:¤@b/x",
    ]
    assert mask_command([word.replace("¤", "hunter2") for word in words]) == [w.replace("¤", "***") for w in words]
    assert mask_command(["--password", "two words", "--auth", "--fast"]) == ["--password", "***", "--auth", "--fast"]
    assert mask_text("TOKEN=abc python t.py --secret 'a b' -n 3") == "TOKEN=*** python t.py --secret '***' -n 3"


COMMANDS = [
    "curl -u bob:¤ files.example",
    "curl -sSu bob:¤ files.example",
    "curl --user=bob@example.org:¤ files.example",
    "wget --http-password=¤ files.example",
    "wandb login ¤",
    "wandb login --relogin ¤",
    "huggingface-cli login --token ¤",
    "docker login -u bob -p ¤ registry.example",
    "mysql -h db -u root -p¤ runs",
    "sshpass -p ¤ scp best.keras host:",
    "redis-cli -h cache -a ¤ ping",
    "unzip -P ¤ data.zip",
    "aws configure set aws_secret_access_key ¤",
    "ngrok config add-authtoken ¤",
    "env PGPASSWORD=¤ psql",
    "git clone https://oauth2:¤@git.example/data.git",
    "python train.py --proxy bob:¤@proxy.example:8080",
    "python train.py db.password=¤ lr=0.1",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_password_in_a_command_is_masked_in_whatever_form_the_command_comes(command):
    secret, expected = command.replace("¤", "hunter2"), command.replace("¤", "***")
    assert mask_text(f"`{secret} ` failed") == f"`{expected} ` failed"
    assert mask_text(f"Command '{secret.split()}' failed") == f"Command '{expected.split()}' failed"
    assert mask_command(secret.split()) == expected.split()
    assert mask_command(["sh", "-c", secret]) == ["sh", "-c", expected]
    for code in ('os.system("{}")', 'os.system("""\n{}\n""")', "run()  # {}", "!{}"):
        assert mask_source(code.format(secret)) == code.format(expected)
    assert mask_source(f"run({secret.split()})") == f"run({expected.split()})"
    assert mask_text(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "POST https://t.example/log?token=¤&step=10",
        "GET /data?X-Amz-Signature=¤ 403",
        "next=%2Flog%3Fapi_key%3D¤",
        "Incorrect API key provided: ¤ (401)",
        "Invalid token '¤' for user bob",
        "the password is ¤",
        "Authorization: token ¤",
        "{'X-Api-Key': '¤', 'Accept': 'text/csv'}",
        "Namespace(lr=0.1, hf_token='¤')",
        "api_key:    ¤",
        "secret = ¤",
        "machine files.example login bob password ¤",
        "DefaultEndpointsProtocol=https;AccountKey=¤;",
        "<password>¤</password>",
        "Cookie: ¤",
    ],
)
def test_a_secret_in_a_message_is_masked_and_the_rest_stays(text):
    assert mask_text(text.replace("¤", "hunter2")) == text.replace("¤", "***")


@pytest.mark.parametrize(
    "text",
    [
        "pass 2: step=10 ms/token: 3.25 tokens=4096",
        "password authentication failed for user bob",
        "Run wandb login first",
        "key = jax.random.split(key)",
        "KeyError in key: labels",
        "python -u train.py --device gpu:0 -p 4",
        "python -u C:/runs/train.py",
        "--run ResNet50V2_bs256_lr3e4_20240611 --image trainer:v2@sha256:0a1b",
        "docker run -u 1000:1000 image",
        "Detected at node 'model_1/conv2d_3/Conv2D' in ResNet50V2/block1a_se_reduce/BiasAddGrad",
        "cannot open /runs/0a1b0a1b0a1b0a1b0a1b0a1b0a1b0a1b/model.keras",
    ],
)
def test_ordinary_messages_stay_as_they_are(text):
    assert mask_text(text) == text


@pytest.mark.parametrize("name", ["key:0", "Cijk_Ailk_Bljk_SB_MT128x64x16_MI32x32x2x1", "/home/Top Secret 2024x/a.py"])
def test_the_names_of_ops_and_files_stay_as_they_are(name):
    assert masked({"name": name}) == {"name": name}


def test_a_private_key_is_masked_and_later_lines_keep_their_numbers():
    lines = ['KEY = """-----BEGIN PRIVATE KEY-----', "MIIEvQ", "short", '-----END PRIVATE KEY-----"""', "train()"]
    assert shown_lines(lines) == ['KEY = """***', "", "", '"""', "train()"]


def test_a_single_line_is_masked_as_it_is_in_its_whole_file():
    lines = ['run("""', *["ls"] * 20, "export TOKEN=hunter2", '""")', "f(token=token)", "PASSWORD = (", '"hunter2")']
    one_by_one = [SourceFile(lines).masked_line(number) for number in range(1, len(lines) + 1)]
    assert one_by_one == shown_lines(lines) == [line.replace("hunter2", "***") for line in lines]


def test_nearly_every_random_key_is_known_with_no_name_beside_it():
    chance = random.Random(0)
    keys = ["".join(chance.choices(string.ascii_letters + string.digits, k=40)) for _ in range(1000)]
    assert sum(mask_text(f"rejected {key}.") == "rejected ***." for key in keys) > 970
